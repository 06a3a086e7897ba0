//! The user data that sends a new node to the server.

use serde_json::{Value, json};

use crate::ignition::{self, lenient_base64};

const HEADER: &str = "Authorization";

/// How a node reaches the server.
pub struct Pointer<'a> {
    /// With no `/` at its end.
    pub url: &'a str,
    pub ca: Option<&'a [u8]>,
    pub token: &'a str,
    pub requires_token: bool,
}

impl Pointer<'_> {
    /// The user data of a pool's Machines.
    pub fn to(&self, pool: &str) -> String {
        let source = format!("{}/config/{pool}", self.url);
        let merge = json!({"source": source, "httpHeaders": [self.header()]});
        let mut ignition = json!({"version": ignition::version(2), "config": {"merge": [merge]}});
        if let Some(ca) = self.ca {
            ignition["security"] =
                json!({"tls": {"certificateAuthorities": [{"source": ignition::data_url(ca)}]}});
        }
        json!({"ignition": ignition}).to_string()
    }

    /// Someone else's user data, with the CA and the token added. `None` if it does not send nodes to this
    /// server, or works as it is. The error says why it cannot be made to work.
    pub fn amend(&self, theirs: &[u8]) -> Result<Option<String>, String> {
        let text = actuator_api::text::decode(theirs).unwrap_or_default();
        let old: Value = serde_json::from_str(&text).unwrap_or_default();
        let prefix = format!("{}/config/", self.url);
        let is_ours = |it: &Value| it["source"].as_str().is_some_and(|it| it.starts_with(&prefix));
        let listed = ["merge", "append"].into_iter().flat_map(|list| {
            let count = old["ignition"]["config"][list].as_array().map_or(0, Vec::len);
            (0..count).map(move |index| format!("/ignition/config/{list}/{index}"))
        });
        let mut places = Vec::from_iter(listed.chain(["/ignition/config/replace".into()]));
        places.retain(|place| old.pointer(place).is_some_and(is_ours));
        if places.is_empty() {
            return Ok(None);
        }

        let mut new = old.clone();
        if self.requires_token {
            let version = &mut new["ignition"]["version"];
            match version.as_str().unwrap_or_default() {
                // Headers came with 3.1, which changed nothing else that 3.0 can say.
                "3.0.0" => *version = ignition::version(1).into(),
                newer if newer.starts_with("3.") => {}
                _ => return Err("it is older than Ignition 3, and so cannot send a token".into()),
            }
            for place in &places {
                let Some(source) = new.pointer_mut(place) else { continue };
                let mut headers = source["httpHeaders"].as_array().cloned().unwrap_or_default();
                if !headers.contains(&self.header()) {
                    let name = |it: &Value| it["name"].as_str().unwrap_or_default().to_owned();
                    headers.retain(|it| !name(it).eq_ignore_ascii_case(HEADER));
                    headers.push(self.header());
                }
                source["httpHeaders"] = headers.into();
            }
        }
        if let Some(ca) = self.ca {
            trust(&mut new["ignition"], ca)?;
        }
        Ok((new != old).then(|| new.to_string()))
    }

    fn header(&self) -> Value {
        json!({"name": HEADER, "value": format!("Bearer {}", self.token)})
    }
}

/// Adds those of `ca`'s certificates that the config does not trust yet.
fn trust(ignition: &mut Value, ca: &[u8]) -> Result<(), String> {
    let mut list = &mut *ignition;
    for key in ["security", "tls", "certificateAuthorities"] {
        if !list.is_object() && !list.is_null() {
            return Err("its ignition.security is not as Ignition defines it".into());
        }
        list = &mut list[key];
    }
    let mut entries = list.as_array().cloned().unwrap_or_default();
    let bundles = ignition::inline_contents(&entries);
    let known = Vec::from_iter(bundles.iter().flatten().flat_map(|it| certificates(it)));
    if certificates(ca).iter().all(|it| known.contains(it)) {
        return Ok(());
    }
    // OpenShift renews the CA only in user data that has one entry, so the first one grows.
    match bundles.first() {
        Some(Some(first)) => {
            entries[0] = json!({"source": ignition::data_url(&[first, &b"\n"[..], ca].concat())});
        }
        _ => entries.insert(0, json!({"source": ignition::data_url(ca)})),
    }
    *list = entries.into();
    Ok(())
}

/// Each PEM block's bytes, however its lines are folded or ended.
fn certificates(pem: &[u8]) -> Vec<Vec<u8>> {
    let text = String::from_utf8_lossy(pem);
    let blocks = text.split("-----BEGIN CERTIFICATE-----").skip(1);
    blocks.filter_map(|it| lenient_base64(it.split('-').next()?.as_bytes())).collect()
}
