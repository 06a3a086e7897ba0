//! The user's own way of joining: their text, with its placeholders filled in.

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Taint;
use machine_api::join::Format;

use super::{
    Recipe,
    token::Token,
    user_data::{MOST_BYTES, cloud_init, ignition, tidy},
};

/// No value holds a space, a quote, a backslash or anything else that a shell, YAML or JSON would
/// act on, so none needs escaping.
pub(super) fn user_data(
    recipe: &Recipe,
    template: &str,
    node: &str,
    token: &Token,
) -> Result<String, String> {
    let destination = &recipe.destination;
    let values = [
        ("token", token.expose()),
        ("nodeName", node.into()),
        ("taints", recipe.taints.iter().map(as_flag).collect::<Vec<_>>().join(",")),
        ("endpoint", destination.endpoint.clone()),
        ("caBundleBase64", BASE64_STANDARD.encode(&destination.ca_bundle)),
        ("caCertHash", destination.ca_cert_hash().unwrap_or_default()),
    ];
    let filled = tidy(&fill(template, &values)?);
    match recipe.format {
        Format::CloudInit if cloud_init::can_join(&filled) => Ok(filled),
        Format::CloudInit => {
            Err("must begin with #! or #cloud-config; for Ignition, set spec.format".into())
        }
        Format::Ignition => ignition::read(&filled).map(|_| filled),
    }
}

/// As in the kubelet's `--register-with-taints`.
fn as_flag(Taint { key, value, effect, .. }: &Taint) -> String {
    format!("{key}={}:{effect}", value.as_deref().unwrap_or_default())
}

fn fill(template: &str, values: &[(&str, String)]) -> Result<String, String> {
    let mut filled = String::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once("{{") {
        filled += before;
        if let Some(after) = after.strip_prefix("{{") {
            filled += "{{";
            rest = after;
            continue;
        }
        let known = after.split_once("}}").and_then(|(name, after)| {
            Some((&values.iter().find(|(known, _)| *known == name.trim())?.1, after))
        });
        let Some((value, after)) = known else {
            let line = template[..template.len() - after.len()].split('\n').count();
            let name: String =
                after.chars().take_while(|c| !"}\r\n".contains(*c)).take(40).collect();
            let names = values.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
            return Err(format!(
                "line {line}: {:?} is no placeholder. There are {names}; write {{{{{{{{ for a plain {{{{",
                name.trim()
            ));
        };
        filled += value;
        if filled.len() as u64 > MOST_BYTES {
            return Err("is larger than 1 MiB once its placeholders are filled in".into());
        }
        rest = after;
    }
    Ok(filled + rest)
}
