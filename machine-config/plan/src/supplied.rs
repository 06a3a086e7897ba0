//! The files that the cluster supplies beside a rendered config.
//!
//! Certificates expire whether or not a pool is paused or halted. So the server adds these files to what it
//! serves, and each daemon keeps them current, with no rollout. They prevail over the config's own.

use std::collections::BTreeMap;

use machine_config_api::ControllerConfigSpec;
use x509_parser::pem::Pem;

use crate::{
    Config,
    config::{DEFAULT_MODE, File},
    generated::{KUBELET_CA, KUBELET_CONFIG},
    ignition::{check_path, lenient_base64},
    read::folders,
};

/// Where our base configs put the cloud's CA.
pub(crate) const CLOUD_CA: &str = "/etc/kubernetes/cloud-ca.crt";
const OPENSHIFT_CLOUD_CA: &str =
    "/etc/kubernetes/static-pod-resources/configmaps/cloud-config/ca-bundle.pem";
const REGISTRY_CAS: &str = "/etc/docker/certs.d";

/// By path, for a node that has `config`. `None` leaves the node's as they are.
pub fn files(spec: &ControllerConfigSpec, config: &Config) -> Option<BTreeMap<String, File>> {
    // A node that no base config set up has its own arrangements.
    config.files.get(KUBELET_CONFIG)?;
    let cloud = if config.files.contains_key(CLOUD_CA) { CLOUD_CA } else { OPENSHIFT_CLOUD_CA };
    let mut given =
        vec![(KUBELET_CA.to_owned(), &spec.kubelet_ca_data), (cloud.into(), &spec.cloud_ca_data)];
    // The administrator's come last, and so prevail.
    for ca in [&spec.registry_cas, &spec.user_registry_cas].into_iter().flatten().flatten() {
        given.extend(registry_path(&ca.file).map(|path| (path, &ca.data)));
    }
    let mut files = BTreeMap::new();
    for (path, data) in given {
        let pem = data.as_ref().and_then(|it| lenient_base64(it.as_bytes())).unwrap_or_default();
        let is_usable =
            if path == KUBELET_CA { has_certificates(&pem) } else { !pem.trim_ascii().is_empty() };
        if is_usable && !is_obstructed(config, &path) {
            files.insert(path, File::new(pem, DEFAULT_MODE));
        }
    }
    // A kubelet whose CA were taken away would not start again.
    (files.contains_key(KUBELET_CA) || !names_kubelet_ca(config)).then_some(files)
}

/// Whether it is whole PEM, with a certificate. A kubelet does not start on any other client CA.
pub(crate) fn has_certificates(pem: &[u8]) -> bool {
    let blocks: Result<Vec<_>, _> = Pem::iter_from_buffer(pem).collect();
    blocks.is_ok_and(|all| all.iter().any(|block| block.label == "CERTIFICATE"))
}

/// Why the kubelet's CA that the ControllerConfig has is given to no node.
pub(crate) fn check(spec: &ControllerConfigSpec) -> Result<(), String> {
    let given = spec.kubelet_ca_data.as_deref().filter(|it| !it.trim().is_empty());
    let is_good = given
        .is_none_or(|it| lenient_base64(it.as_bytes()).is_some_and(|pem| has_certificates(&pem)));
    let why = "spec.kubeAPIServerServingCAData: is not PEM certificates in base64, so nodes keep the CA that they have";
    if is_good { Ok(()) } else { Err(why.into()) }
}

/// Whether the kubelet's settings have it read [`KUBELET_CA`].
pub(crate) fn names_kubelet_ca(config: &Config) -> bool {
    let Some(file) = config.files.get(KUBELET_CONFIG) else { return false };
    // Of a file that is too large to look into, the safer guess is that it does.
    let Some(bytes) = file.contents.settings() else { return true };
    let documents = actuator_api::manifest::parse(&bytes).unwrap_or_default();
    documents.iter().any(|it| it["authentication"]["x509"]["clientCAFile"] == KUBELET_CA)
}

/// The name comes from a ConfigMap's key, in which `..` stands for the colon before a port.
fn registry_path(name: &str) -> Option<String> {
    let path = format!("{REGISTRY_CAS}/{}/ca.crt", name.replace("..", ":"));
    let is_one_folder = !["", "."].contains(&name) && !name.contains('/');
    (is_one_folder && check_path(&path).is_ok()).then_some(path)
}

/// Whether the config has a link at `path`, or a link or file in place of one of its folders.
fn is_obstructed(config: &Config, path: &str) -> bool {
    let is_link = |it: &str| config.first_boot.get("storage.links", it).is_some();
    is_link(path) || folders(path).any(|it| is_link(it) || config.files.contains_key(it))
}
