//! The user data that runs `kubeadm join`.

use base64::{Engine, prelude::BASE64_STANDARD};
use kit_plan::Why;
use machine_api::join::{Format, Kubeadm};
use serde_json::{Value, json};

use super::{
    Recipe,
    config::invalid_spec,
    token::Token,
    user_data::{Installation, cloud_init, ignition},
};

/// The kubelet's flags that joining sets for each Machine, and where their values come from.
const RESERVED: [(&str, &str); 5] = [
    ("hostname-override", "a Node has its Machine's name"),
    ("provider-id", "the controller gives each Node its Machine's"),
    ("register-with-taints", "use the Machine's spec.taints"),
    ("kubeconfig", "kubeadm writes it"),
    ("bootstrap-kubeconfig", "kubeadm writes it"),
];

pub(super) fn check(settings: &Kubeadm) -> Result<(), Why> {
    // kubeadm joins the flags with spaces into one quoted variable, and escapes nothing.
    let is_unsafe = |c: char| c.is_whitespace() || c.is_control() || "\"'\\`$".contains(c);
    const UNSAFE: &str = "holds a space, a quote, a backslash or a $, which kubeadm cannot pass on";
    for (name, value) in &settings.kubelet_extra_args {
        let refuse =
            |why: &str| Err(invalid_spec(&format!("kubeadm.kubeletExtraArgs.{name}"), why));
        let is_flag = name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
        if !is_flag {
            return refuse("is not a flag's name without its dashes, such as node-labels");
        } else if let Some((_, source)) = RESERVED.iter().find(|(reserved, _)| reserved == name) {
            return refuse(&format!("cannot be set; {source}"));
        } else if value.contains(is_unsafe) {
            return refuse(UNSAFE);
        }
    }
    match &settings.cri_socket {
        Some(socket) if socket.contains(is_unsafe) => {
            Err(invalid_spec("kubeadm.criSocket", UNSAFE))
        }
        _ => Ok(()),
    }
}

pub(super) fn user_data(recipe: &Recipe, settings: &Kubeadm, node: &str, token: &Token) -> String {
    let configuration = configuration(recipe, settings, node);
    let installation = Installation {
        files: vec![
            ("/etc/millwright/join/discovery.conf", format!("{}\n", discovery(recipe, token))),
            ("/etc/millwright/join/kubeadm.conf", format!("{configuration}\n")),
            ("/etc/millwright/join/join.sh", include_str!("guest/join.sh").into()),
        ],
        unit: ("millwright-join.service", include_str!("guest/millwright-join.service")),
    };
    match recipe.format {
        Format::CloudInit => cloud_init::script(&installation),
        Format::Ignition => ignition::config(&installation),
    }
}

/// A kubeconfig for file discovery. With token discovery the kubelet would use the server in
/// cluster-info whatever the endpoint is, and each token would be signed into that ConfigMap.
fn discovery(recipe: &Recipe, token: &Token) -> Value {
    let cluster = json!({
        "server": format!("https://{}", recipe.destination.endpoint),
        "certificate-authority-data": BASE64_STANDARD.encode(&recipe.destination.ca_bundle),
    });
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "cluster", "cluster": cluster}],
        "users": [{"name": "bootstrap", "user": {"token": token.expose()}}],
        "contexts": [{"name": "join", "context": {"cluster": "cluster", "user": "bootstrap"}}],
        "current-context": "join",
    })
}

fn configuration(recipe: &Recipe, settings: &Kubeadm, node: &str) -> Value {
    let arguments = settings.kubelet_extra_args.iter();
    let arguments = arguments.map(|(name, value)| json!({"name": name, "value": value}));
    let mut registration = json!({
        "name": node,
        "taints": recipe.taints,
        "kubeletExtraArgs": arguments.collect::<Vec<_>>(),
        "ignorePreflightErrors": settings.ignore_preflight_errors,
    });
    if let Some(socket) = &settings.cri_socket {
        registration["criSocket"] = json!(socket);
    }
    json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "JoinConfiguration",
        "discovery": {"file": {"kubeConfigPath": "/etc/millwright/join/discovery.conf"}},
        "nodeRegistration": registration,
    })
}
