//! A provider's Deployment, and the way to it.

use serde_json::json;

use super::{
    Object, controller,
    pods::{self, Pod, TLS_DIR},
};
use crate::setup::{BuiltIn, Provider, Proxy, Reach, Setup};

pub(super) const PORT: u16 = 9443;

/// It has no role. OpenShift's installers make the clouds trust tokens of this name.
const CLOUD_ACCOUNT: &str = "machine-api-controllers";
const TRUSTED_CA_DIR: &str = "/etc/millwright/trusted-ca";

pub(super) fn name(provider: &Provider) -> String {
    format!("actuator-{}", provider.name)
}

pub(super) fn objects(provider: &Provider, setup: &Setup) -> [Object; 3] {
    let name = name(provider);
    let mut callers = vec![json!({"podSelector": pods::selector(controller::COMPONENT)})];
    if setup.conformance {
        callers
            .push(json!({"podSelector": {"matchLabels": {"millwright.dev/conformance": "true"}}}));
    }
    [
        pods::network_policy(&name, &name, json!([{"from": callers, "ports": [{"port": PORT}]}])),
        pods::service(&name, &name, json!([{"name": "grpc", "port": PORT}])),
        pod(provider, &setup.proxy).deployment(&name),
    ]
}

fn pod(provider: &Provider, proxy: &Proxy) -> Pod {
    let name = name(provider);
    let reach = BuiltIn::named(&provider.name).map(|built_in| built_in.reach);
    let own_account = Some(&provider.service_account).filter(|account| !account.is_empty());
    let api_account = own_account.or((reach == Some(Reach::Cluster)).then_some(&name));
    let mut pod = Pod::new(&name, &provider.image, api_account.map_or(CLOUD_ACCOUNT, |it| it));
    if api_account.is_some() {
        pod.give_api_token();
    }

    let listen = format!("--listen=https://[::]:{PORT}");
    let mut args = vec!["serve".into(), listen, format!("--tls-dir={TLS_DIR}")];
    args.extend(provider.args.iter().map(|arg| pods::literal(arg)));
    pod.container["args"] = args.into();
    pod.container["ports"] = json!([{"name": "grpc", "containerPort": PORT}]);
    // The kubelet's gRPC probe cannot speak TLS.
    pod.container["readinessProbe"] = json!({"tcpSocket": {"port": PORT}, "periodSeconds": 2});

    pod.mount_certificates("tls", TLS_DIR, &name);
    // OpenShift fills this with the CAs of the cluster's proxy.
    let trusted = json!({"configMap": {"name": "mao-trusted-ca", "optional": true}});
    pod.mount("trusted-ca", TRUSTED_CA_DIR, trusted);
    pod.set_env("SSL_CERT_DIR", &format!("/etc/ssl/certs:{TRUSTED_CA_DIR}"));
    if reach == Some(Reach::PublicCloud) {
        // For the cloud's token service. The API server refuses a token with this audience.
        let token = json!({"serviceAccountToken": {"audience": "openshift", "path": "token"}});
        let source = json!({"projected": {"sources": [token]}});
        pod.mount("cloud-token", "/var/run/secrets/openshift/serviceaccount", source);
    }
    for (index, secret) in provider.secrets.iter().enumerate() {
        let source = json!({"secret": {"secretName": secret}});
        pod.mount(&format!("secret-{index}"), &format!("/etc/millwright/secrets/{secret}"), source);
    }

    let Proxy { http_proxy, https_proxy, no_proxy } = proxy;
    let proxy = [("HTTP_PROXY", http_proxy), ("HTTPS_PROXY", https_proxy), ("NO_PROXY", no_proxy)];
    for (name, value) in proxy.into_iter().filter(|(_, value)| !value.is_empty()) {
        pod.set_env(name, value);
    }
    provider.env.iter().for_each(|(name, value)| pod.set_env(name, value));
    pod
}
