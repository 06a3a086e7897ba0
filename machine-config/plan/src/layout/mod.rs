//! How a node is set up, as its daemon finds it and reports it on the Node, and what it therefore cannot be given.

mod attach;
mod command;

use std::collections::{BTreeMap, BTreeSet};

use kit_plan::patch;
use machine_config_api::names;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::{attach::attachments, command::View};
pub(crate) use self::{
    attach::{FOLDER, RESERVE_SCRIPT, SETTINGS, unit_dropin},
    command::{Command, variables},
};
use crate::{
    Config,
    change::differing,
    generated::{CRIO_DROPIN, KUBELET_CONFIG, KUBELET_UNIT},
    node::Node,
    settings::{document, leaves},
    unit,
};

const KUBEADM_CONFIG: &str = "/var/lib/kubelet/config.yaml";
const KUBEADM_DROPIN: &str = "10-kubeadm.conf";
/// OpenShift writes this into the kubelet's `--config-dir` at each boot, from what a KubeletConfig reserves.
const OPENSHIFT_SIZING: &str = "20-auto-sizing.conf";
/// The first minor version of Kubernetes in which `--config-dir` works by default.
const HAS_CONFIG_DIR: u32 = 30;

/// The kubelet's flags that are not named for their setting. The others are, as `--max-pods` is for `maxPods`.
const FLAGS: [(&str, &str); 29] = [
    ("anonymous-auth", "authentication.anonymous"),
    ("authentication-token-webhook", "authentication.webhook.enabled"),
    ("authentication-token-webhook-cache-ttl", "authentication.webhook.cacheTTL"),
    ("authorization-mode", "authorization.mode"),
    ("authorization-webhook-cache-authorized-ttl", "authorization.webhook.cacheAuthorizedTTL"),
    ("authorization-webhook-cache-unauthorized-ttl", "authorization.webhook.cacheUnauthorizedTTL"),
    ("client-ca-file", "authentication.x509"),
    ("contention-profiling", "enableContentionProfiling"),
    ("event-qps", "eventRecordQPS"),
    ("image-gc-high-threshold", "imageGCHighThresholdPercent"),
    ("image-gc-low-threshold", "imageGCLowThresholdPercent"),
    ("kube-api-content-type", "contentType"),
    ("log-flush-frequency", "logging.flushFrequency"),
    ("log-json-info-buffer-size", "logging.options.json.infoBufferSize"),
    ("log-json-split-stream", "logging.options.json.splitStream"),
    ("log-text-info-buffer-size", "logging.options.text.infoBufferSize"),
    ("log-text-split-stream", "logging.options.text.splitStream"),
    ("logging-format", "logging.format"),
    ("manifest-url", "staticPodURL"),
    ("manifest-url-header", "staticPodURLHeader"),
    ("minimum-image-ttl-duration", "imageMinimumGCAge"),
    ("pod-manifest-path", "staticPodPath"),
    ("pod-max-pids", "podPidsLimit"),
    ("registry-qps", "registryPullQPS"),
    ("reserved-cpus", "reservedSystemCPUs"),
    ("rotate-server-certificates", "serverTLSBootstrap"),
    ("tls-cipher-suites", "tlsCipherSuites"),
    ("v", "logging.verbosity"),
    ("vmodule", "logging.vmodule"),
];

/// The value of [`names::LAYOUT`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Layout {
    /// `None` if it is of no known kind.
    pub kubelet: Option<Kubelet>,
    /// `None` if it is another.
    pub runtime: Option<Runtime>,
    /// The files with which the kubelet reaches the API server.
    pub kubeconfigs: BTreeSet<String>,
    /// The names of the kubelet's flags, which prevail over all of its files.
    pub flags: BTreeSet<String>,
    /// The settings that a file in its `--config-dir` has the last word on, each with that file.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub overridden: BTreeMap<String, String>,
    /// Its feature gates that are on, unless a MachineConfig holds them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub gates: BTreeSet<String>,
    /// It has a KubeletConfig's files, but someone has changed its unit so that the kubelet does not use them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_detached: bool,
}

/// Where the kubelet keeps its settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kubelet {
    /// In `/var/lib/kubelet/config.yaml`, which kubeadm rewrites. `/etc/kubernetes/kubelet.conf` is its kubeconfig.
    Kubeadm,
    /// In `/etc/kubernetes/kubelet.conf`, as under OpenShift's base configs and ours.
    OpenShift,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Runtime {
    #[serde(rename = "CRI-O")]
    CriO,
    #[serde(rename = "containerd")]
    Containerd,
}

impl Layout {
    pub fn find(view: &impl View) -> Self {
        let command = Command::find(view);
        let read = |path: &str| document(view.text(path)?.as_bytes());
        let settings = command.flag("config").and_then(read);
        let kubelet = match (command.flag("config"), command.flag("kubeconfig"), &settings) {
            (Some(KUBEADM_CONFIG), Some(KUBELET_CONFIG), Some(_)) => Some(Kubelet::Kubeadm),
            (Some(KUBELET_CONFIG), ..) => Some(Kubelet::OpenShift),
            _ => None,
        };

        let endpoint = command.flag("container-runtime-endpoint").or_else(|| {
            let given = settings.as_ref()?["containerRuntimeEndpoint"].as_str();
            Some(given.filter(|it| !it.is_empty()).unwrap_or("containerd"))
        });
        let runtime = [("crio", Runtime::CriO), ("containerd", Runtime::Containerd)]
            .into_iter()
            .find_map(|(name, runtime)| endpoint?.contains(name).then_some(runtime));

        let is_kubeconfig = |path: &&str| read(path).is_some_and(|it| it["clusters"].is_array());
        let kubeconfigs = [command.flag("kubeconfig"), Some(KUBELET_CONFIG).filter(is_kubeconfig)];

        let mut overridden = BTreeMap::new();
        let folder = command.config_dir().filter(|it| *it != FOLDER).unwrap_or_default();
        let mut dropins = if folder.is_empty() { Vec::new() } else { view.list(folder) };
        dropins.retain(|name| name.ends_with(".conf") && name != OPENSHIFT_SIZING);
        dropins.sort();
        let is_linked = dropins.iter().any(|name| name == attach::LINK);
        let is_later = |name: &&String| {
            name.as_str() > attach::LINK || (kubelet == Some(Kubelet::OpenShift) && !is_linked)
        };
        for path in dropins.iter().filter(is_later).map(|name| format!("{folder}/{name}")) {
            let settings = leaves(&read(&path).unwrap_or_default()).into_keys();
            let settings = settings.filter(|it| !["apiVersion", "kind"].contains(&it.as_str()));
            overridden.extend(settings.map(|setting| (setting, path.clone())));
        }

        let gates = match (&settings, kubelet) {
            (Some(settings), Some(Kubelet::Kubeadm)) => leaves(&settings["featureGates"]),
            _ => BTreeMap::new(),
        };
        let gates = gates.into_iter().filter(|(_, is_on)| *is_on == true).map(|(gate, _)| gate);
        let of_flag = command.flag("feature-gates").unwrap_or_default().split(',');
        let of_flag = of_flag.filter_map(|it| it.trim().strip_suffix("=true")).map(Into::into);

        let is_read = is_linked || command.config_dir() == Some(FOLDER);
        Self {
            kubelet,
            runtime,
            kubeconfigs: kubeconfigs.into_iter().flatten().map(Into::into).collect(),
            flags: command.flags.keys().cloned().collect(),
            overridden,
            gates: gates.chain(of_flag).collect(),
            is_detached: (view.text(SETTINGS).is_some() && !is_read)
                || (view.text(RESERVE_SCRIPT).is_some() && !command.is_sized),
        }
    }

    /// The patch that puts it on the Node, unless the Node has it already.
    pub fn report(&self, node: &Node) -> Option<Value> {
        let annotations = json!({names::LAYOUT: json!(self).to_string()});
        (node.layout().as_ref() != Some(self))
            .then(|| patch::annotations(annotations, &node.metadata))
    }

    /// The flag or file that has the last word on a setting, such as `evictionHard.memory.available`.
    pub(crate) fn overrider(&self, setting: &str) -> Option<String> {
        let is_within = |outer: &str| {
            setting.strip_prefix(outer).is_some_and(|it| it.is_empty() || it.starts_with('.'))
        };
        let field = setting.split('.').next().unwrap_or_default();
        let flag = self.flags.iter().find(|flag| match FLAGS.iter().find(|it| it.0 == *flag) {
            Some((_, own)) => is_within(own),
            None => flag.replace('-', "").eq_ignore_ascii_case(field),
        });
        let flag = flag.map(|flag| format!("the kubelet's flag --{flag}"));
        flag.or_else(|| self.overridden.get(setting).cloned())
    }
}

/// Why a KubeletConfig cannot be laid over the node's own settings. `None` too until its daemon has reported.
pub(crate) fn unreachable_kubelet(node: &Node) -> Option<String> {
    if node.layout()?.kubelet.is_none() {
        let why = "its kind is not known, since its kubelet is set up neither by kubeadm nor as on OpenShift";
        return Some(why.into());
    }
    let minor = node.kubelet_minor.filter(|minor| *minor < HAS_CONFIG_DIR)?;
    Some(format!("its kubelet is 1.{minor}, and --config-dir needs 1.{HAS_CONFIG_DIR}"))
}

/// Why a ContainerRuntimeConfig has no effect on the node. `None` too until its daemon has reported.
pub(crate) fn unreachable_runtime(node: &Node) -> Option<String> {
    let layout = node.layout()?;
    match layout.runtime {
        Some(Runtime::CriO) => None,
        Some(Runtime::Containerd) => Some("it runs containerd, and not CRI-O".into()),
        None => Some("its container runtime is not known to be CRI-O".into()),
    }
}

/// Why a node that is set up as this one is must not go from `old` to `new`.
pub fn refusal(node: &Node, old: &Config, new: &Config) -> Option<String> {
    let layout = node.layout()?;
    let (had, has) = (paths(old), paths(new));
    let is_added = |path: &&String| has.contains(*path) && !had.contains(*path);
    // Under OpenShift's layout a config may provide the kubeconfig, which the kubelet then renews.
    if layout.kubelet != Some(Kubelet::OpenShift)
        && let Some(path) = layout.kubeconfigs.iter().find(is_added)
    {
        return Some(format!("{path} is a kubeconfig on this node, and its kubelet needs it"));
    }
    if layout.kubelet == Some(Kubelet::Kubeadm) {
        let own = [unit::path(KUBELET_UNIT), unit::dropin_path(KUBELET_UNIT, KUBEADM_DROPIN)];
        if let Some(path) = own.iter().find(is_added) {
            return Some(format!(
                "{path} would replace the unit of a kubeadm node's kubelet; add a drop-in instead"
            ));
        }
    }
    let mut written = differing(&old.files, &new.files).into_iter().filter(|it| has.contains(*it));
    written.find_map(|path| match path {
        SETTINGS | RESERVE_SCRIPT if !new.files.contains_key(KUBELET_CONFIG) => {
            Some(format!("a KubeletConfig cannot reach it: {}", unreachable_kubelet(node)?))
        }
        _ if path.starts_with(CRIO_DROPIN) && layout.runtime == Some(Runtime::Containerd) => Some(
            format!("a ContainerRuntimeConfig cannot reach it: {}", unreachable_runtime(node)?),
        ),
        _ => None,
    })
}

/// Those of its files, links and units.
fn paths(config: &Config) -> BTreeSet<String> {
    let of_units = config.units.iter().flat_map(|(name, it)| unit::paths(name, it));
    config
        .files
        .keys()
        .cloned()
        .chain(of_units)
        .chain(config.link_paths().map(Into::into))
        .collect()
}
