//! What a new node's kubelet needs in order to start, and the kubeconfig with which it asks for its certificate.

use base64::{Engine, prelude::BASE64_STANDARD};
use machine_config_api::ControllerConfigSpec;
use serde_json::json;

use crate::{
    Config,
    generated::{
        BOOTSTRAP_KUBECONFIG, CONTROLLER_CONFIG, KUBELET_CA, KUBELET_CONFIG, KUBELET_UNIT,
    },
    supplied, unit,
};

/// In the Machines' namespace. Its key `kubeconfig` is the administrator's own bootstrap kubeconfig.
pub const SECRET: &str = "machine-config-bootstrap";
pub const OPENSHIFT_NAMESPACE: &str = "openshift-machine-config-operator";
/// The token of the only account whose requests OpenShift's CSR approver accepts.
pub const OPENSHIFT_SECRET: &str = "node-bootstrapper-token";

/// The URL at which the nodes of an OpenShift cluster reach the API server.
pub fn openshift_url(spec: &ControllerConfigSpec) -> Option<String> {
    let infra = spec.infra.as_ref()?.to_value()?;
    let url = infra["status"]["apiServerInternalURI"].as_str()?;
    (!url.is_empty()).then(|| url.into())
}

/// A kubeconfig that presents `token`.
pub fn kubeconfig(url: &str, ca: &[u8], token: &str) -> Vec<u8> {
    let cluster = json!({"server": url, "certificate-authority-data": BASE64_STANDARD.encode(ca)});
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "kubelet",
        "clusters": [{"name": "local", "cluster": cluster}],
        "users": [{"name": "kubelet", "user": {"token": token.trim()}}],
        "contexts": [{"name": "kubelet", "context": {"cluster": "local", "user": "kubelet"}}],
    });
    format!("{config:#}\n").into()
}

/// Why the kubelet of a new node that got `config` could not start. Ignition runs only once, so such a node
/// must wait for its config.
///
/// Only the files that Millwright can supply are judged. Any other may come with the image, or from kubeadm.
pub fn lack(
    config: &Config,
    spec: Option<&ControllerConfigSpec>,
    has_kubeconfig: bool,
) -> Option<String> {
    let words = kubelet_words(config);
    let passes = |flag: &str, path: &str| words.windows(2).any(|pair| pair == [flag, path]);
    let supplied = spec.and_then(|spec| supplied::files(spec, config)).unwrap_or_default();
    let lacks = |path: &str| {
        !config.files.contains_key(path)
            && !supplied.contains_key(path)
            && config.first_boot.get("storage.links", path).is_none()
    };
    let reads_settings = passes("--config", KUBELET_CONFIG);
    let reads_ca = passes("--client-ca-file", KUBELET_CA)
        || (reads_settings && supplied::names_kubelet_ca(config));
    let reads_kubeconfig = passes("--bootstrap-kubeconfig", BOOTSTRAP_KUBECONFIG);
    let restore = match spec.and_then(openshift_url) {
        Some(_) => format!(", or restore the Secret {OPENSHIFT_NAMESPACE}/{OPENSHIFT_SECRET}"),
        None => String::new(),
    };
    let needs = [
        (reads_settings, KUBELET_CONFIG, "add it to a MachineConfig".into()),
        (
            reads_ca,
            KUBELET_CA,
            format!("set spec.kubeAPIServerServingCAData of ControllerConfig {CONTROLLER_CONFIG}"),
        ),
        (
            reads_kubeconfig && !has_kubeconfig,
            BOOTSTRAP_KUBECONFIG,
            format!("create the Secret {SECRET} with the key kubeconfig{restore}"),
        ),
    ];
    let missing = needs.into_iter().filter(|(is_needed, path, _)| *is_needed && lacks(path));
    let missing = Vec::from_iter(missing.map(|(_, path, mend)| format!("{path} ({mend})")));
    (!missing.is_empty())
        .then(|| format!("nothing supplies what {KUBELET_UNIT} needs: {}", missing.join("; ")))
}

/// The words of the command and variables of the config's own kubelet unit, if that starts at boot.
fn kubelet_words(config: &Config) -> Vec<String> {
    let own = config.units.get(KUBELET_UNIT).filter(|it| it.contents.is_some());
    let Some(own) = own.filter(|it| it.mask != Some(true) && it.enabled != Some(false)) else {
        return Vec::new();
    };
    let (mut variables, mut commands) = (Vec::new(), Vec::new());
    for setting in own.contents.iter().chain(own.dropins.values()).flat_map(|it| unit::parse(it).0)
    {
        let values = match setting.key.as_str() {
            "Environment" => &mut variables,
            "ExecStart" => &mut commands,
            _ => continue,
        };
        // An empty value takes back the earlier ones.
        if setting.value.is_empty() { values.clear() } else { values.push(setting.value) }
    }
    let is_break = |c: char| c.is_whitespace() || "=\"'".contains(c);
    let words = variables.iter().chain(&commands).flat_map(|it| it.split(is_break));
    words.filter(|word| !word.is_empty()).map(Into::into).collect()
}
