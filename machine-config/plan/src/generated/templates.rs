//! The base configs of `master` and `worker`: the least with which a node joins the cluster.

use std::net::IpAddr;

use machine_config_api::{ControllerConfigSpec, MachineConfigSpec, Proxy};
use serde_json::{Value, json};

use crate::{
    Cluster, Config, Step,
    cluster::require_readable,
    config::{DEFAULT_MODE, File, Unit},
    coreos::PROXY,
    ignition::lenient_base64,
    os::Os,
    pool::{MASTER, Pool, WORKER},
    supplied,
};

/// The name of the ControllerConfig that counts.
pub const CONTROLLER_CONFIG: &str = "machine-config-controller";
pub const KUBELET_UNIT: &str = "kubelet.service";
pub const KUBELET_CONFIG: &str = "/etc/kubernetes/kubelet.conf";
pub const PULL_SECRET: &str = "/var/lib/kubelet/config.json";
pub const KUBELET_CA: &str = "/etc/kubernetes/kubelet-ca.crt";
pub const BOOTSTRAP_KUBECONFIG: &str = "/etc/kubernetes/kubeconfig";
const TRUSTED: &str = "/etc/pki/ca-trust/source/anchors/openshift-config-user-ca-bundle.crt";

/// The platforms that have a cloud controller manager.
const CLOUDS: [&str; 5] = ["AWS", "Azure", "GCP", "OpenStack", "VSphere"];

/// Without a good ControllerConfig, the base configs stay as they are: nodes depend on them.
pub(super) fn steps(cluster: &Cluster) -> Vec<Step> {
    let step = |role: &str| {
        let config = base(cluster, role)?.ok()?;
        let instead = format!("ControllerConfig {CONTROLLER_CONFIG}, or add a MachineConfig");
        super::ensure(cluster, &format!("00-{role}"), role, &config, &instead)
    };
    [MASTER, WORKER].into_iter().filter_map(step).collect()
}

pub(super) fn is_base_name(name: &str) -> bool {
    name.strip_prefix("00-").is_some_and(|role| [MASTER, WORKER].contains(&role))
}

/// Why the base configs, or the nodes' CA, do not follow the ControllerConfig.
pub fn error(cluster: &Cluster) -> Option<String> {
    let of_ca = || supplied::check(&cluster.controller_config.as_ref()?.spec).err();
    let error = base(cluster, WORKER).and_then(Result::err).or_else(of_ca)?;
    Some(format!("ControllerConfig {CONTROLLER_CONFIG}: {error}"))
}

/// Warns of what the base configs leave the pool's nodes without.
pub(crate) fn warn_of_gaps(cluster: &Cluster, pool: &mut Pool<'_>) {
    let Ok(rendered) = &mut pool.rendered else { return };
    let is_base = |name: &String| {
        is_base_name(name) && cluster.configs.get(name).is_some_and(|it| it.is_ours())
    };
    if !rendered.sources.iter().any(is_base) {
        return;
    }
    // A Node that has joined shows that the boot image will do.
    if rendered.config.os.image.is_none() && pool.members.is_empty() {
        rendered.warnings.push(format!(
            "No config names an OS image, so a new node can join only if its boot image has a kubelet and CRI-O. \
             Stock CoreOS has neither: set spec.baseOSContainerImage in ControllerConfig {CONTROLLER_CONFIG}"
        ));
    }
    let settings = rendered.config.files.get(KUBELET_CONFIG);
    if settings.and_then(|it| it.contents.text()).is_some_and(|it| !it.contains("clientCAFile")) {
        rendered.warnings.push(format!(
            "The kubelet trusts no client CA, so it refuses kubectl logs and exec: \
             set spec.kubeAPIServerServingCAData in ControllerConfig {CONTROLLER_CONFIG}"
        ));
    }
}

/// `None` where there is to be none of ours: OpenShift's own hold far more.
fn base(cluster: &Cluster, of: &str) -> Option<Result<Config, String>> {
    let is_inherited =
        cluster.configs.values().any(|it| it.is_inherited() && it.role() == Some(of));
    let given = cluster.controller_config.as_ref().filter(|_| !is_inherited)?;
    Some(require_readable(given).and_then(|()| fill_in(cluster, &given.spec, of)))
}

fn fill_in(cluster: &Cluster, spec: &ControllerConfigSpec, role: &str) -> Result<Config, String> {
    let given = |text: &Option<String>| text.clone().filter(|text| !text.trim().is_empty());
    let mut config = Config::default();
    let mut add = |path: &str, file| config.files.insert(path.into(), file);

    for (field, data, path) in [
        ("kubeAPIServerServingCAData", &spec.kubelet_ca_data, KUBELET_CA),
        ("rootCAData", &spec.root_ca_data, "/etc/kubernetes/ca.crt"),
        ("cloudProviderCAData", &spec.cloud_ca_data, supplied::CLOUD_CA),
        ("additionalTrustBundle", &spec.additional_trust_bundle, TRUSTED),
    ] {
        if let Some(data) = given(data) {
            let pem =
                lenient_base64(data.as_bytes()).ok_or(format!("spec.{field}: is not base64"))?;
            add(path, File::new(pem, DEFAULT_MODE));
        }
    }
    supplied::check(spec)?;
    if let Some(text) = given(&spec.cloud_provider_config) {
        add("/etc/kubernetes/cloud.conf", File::new(text, 0o600));
    }
    if let Some(secret) = &cluster.pull_secret {
        let secret = secret.as_ref().map_err(|why| format!("spec.pullSecret: {why}"))?;
        add(PULL_SECRET, File::new(secret.bytes(), 0o600));
    }

    let mut kubelet = kubelet_defaults();
    if let Some(address) = given(&spec.cluster_dns_ip) {
        let address: IpAddr =
            address.trim().parse().or(Err("spec.clusterDNSIP: is not an IP address"))?;
        kubelet["clusterDNS"] = json!([address]);
    }
    if given(&spec.kubelet_ca_data).is_some() {
        kubelet["authentication"]["x509"] = json!({"clientCAFile": KUBELET_CA});
    }
    add(KUBELET_CONFIG, kubelet_file(kubelet));

    if let Some(variables) =
        spec.proxy.as_ref().map(environment).transpose()?.filter(|it| !it.is_empty())
    {
        add(PROXY, File::new(variables, 0o600));
        let dropin = ("10-proxy.conf".into(), format!("[Service]\nEnvironmentFile={PROXY}\n"));
        config
            .units
            .insert("crio.service".into(), Unit { dropins: [dropin].into(), ..Unit::default() });
    }

    let infra = spec.infra.as_ref().and_then(|infra| infra.to_value()).unwrap_or_default();
    let is_cloud = CLOUDS.iter().any(|cloud| infra["status"]["platformStatus"]["type"] == *cloud);
    let flags = [
        (is_cloud, " --cloud-provider=external"),
        (role == MASTER, " --register-with-taints=node-role.kubernetes.io/master=:NoSchedule"),
    ];
    let flags: String = flags.iter().filter(|it| it.0).map(|it| it.1).collect();
    let contents = Some(include_str!("kubelet.service").replace("@FLAGS@", &flags));
    config
        .units
        .insert(KUBELET_UNIT.into(), Unit { contents, enabled: Some(true), ..Unit::default() });

    let os_image_url = given(&spec.base_os_container_image).or(given(&spec.os_image_url));
    let extensions_image = spec.base_os_extensions_container_image.clone();
    config.os = Os::read(&MachineConfigSpec {
        os_image_url,
        extensions_image,
        ..MachineConfigSpec::default()
    })?;
    Ok(config)
}

/// As systemd's `EnvironmentFile` reads it.
fn environment(proxy: &Proxy) -> Result<String, String> {
    let mut text = String::new();
    for (field, name, value) in [
        ("httpProxy", "HTTP_PROXY", &proxy.http_proxy),
        ("httpsProxy", "HTTPS_PROXY", &proxy.https_proxy),
        ("noProxy", "NO_PROXY", &proxy.no_proxy),
    ] {
        let Some(value) = value.as_deref().map(str::trim).filter(|it| !it.is_empty()) else {
            continue;
        };
        if value.contains(|c: char| c.is_control() || c == '\'') {
            return Err(format!(
                "spec.proxy.{field}: has a control character or a ', which is %27 in a URL"
            ));
        }
        text += &format!("{name}='{value}'\n");
    }
    Ok(text)
}

pub(super) fn kubelet_defaults() -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"anonymous": {"enabled": false}},
        "cgroupDriver": "systemd",
        "clusterDomain": "cluster.local",
        "containerRuntimeEndpoint": "unix:///var/run/crio/crio.sock",
        "maxPods": 250,
        "rotateCertificates": true,
        "staticPodPath": "/etc/kubernetes/manifests",
    })
}

pub(super) fn kubelet_file(mut settings: Value) -> File {
    settings.sort_all_objects();
    File::new(format!("{settings:#}\n"), DEFAULT_MODE)
}
