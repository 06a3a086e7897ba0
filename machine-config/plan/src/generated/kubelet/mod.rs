//! KubeletConfigs.
//!
//! Where a pool's MachineConfigs hold the kubelet's settings, the generated config has that whole file, changed. Elsewhere,
//! as under kubeadm, the settings are the node's own. The generated config then has only what the user gave, which the
//! daemon [attaches](crate::layout::attachments) to the kubelet.

mod schema;
mod sizing;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kit_plan::Parsed;
use machine_api::RawJson;
use machine_config_api::{KubeletConfig, TuningStatus};
use serde_json::{Value, json};

use super::{
    fields::{self, Notes, seconds},
    templates::{self, KUBELET_CONFIG, KUBELET_UNIT},
    tls,
    tuning::{Request, Site, Tuning},
    verdict::missing,
};
use crate::{
    Cluster, Config, Kind,
    config::{DEFAULT_MODE, File, Unit},
    layout::{self, Command, Kubelet, Layout, SETTINGS},
    node::Node,
    settings::{self, Leaves, leaves},
    unit,
};

/// They must agree with the rest of the node and the cluster.
const NOT_FOR_USERS: [&str; 5] =
    ["cgroupDriver", "clusterDNS", "clusterDomain", "featureGates", "staticPodPath"];
const LOG_DROPIN: &str = "20-logging.conf";
const LOG_VARIABLE: &str = "KUBELET_LOG_LEVEL";
const CHECKPOINTS_UNIT: &str = "millwright-kubelet-checkpoints.service";
/// The unit in OpenShift's base configs that does the same.
const OPENSHIFTS_CHECKPOINTS_UNIT: &str = "kubelet-cleanup.service";

impl Tuning for KubeletConfig {
    const KIND: Kind = Kind::Kubelet;
    const SUFFIX: &str = "-generated-kubelet";

    fn all(cluster: &Cluster) -> Option<&[Parsed<Self>]> {
        cluster.kubelets.as_deref()
    }

    fn selector(&self) -> Option<&LabelSelector> {
        self.spec.machine_config_pool_selector.as_ref()
    }

    fn status(&self) -> Option<&TuningStatus> {
        self.status.as_ref()
    }

    fn read(&self) -> Result<Request, String> {
        let spec = &self.spec;
        let value = |field: &str, raw: &RawJson| {
            settings::read(raw).map_err(|why| format!("spec.{field}: {why}"))
        };
        let mut settings = json!({});
        if let Some(profile) = &spec.tls_security_profile {
            let profile = value("tlsSecurityProfile", profile)?;
            settings =
                tls::settings(&profile).map_err(|why| format!("spec.tlsSecurityProfile.{why}"))?;
        }
        let mut notes = Notes::default();
        if let Some(own) = &spec.kubelet_config {
            json_patch::merge(
                &mut settings,
                &read_settings(&value("kubeletConfig", own)?, &mut notes)?,
            );
        }
        if spec.auto_sizing_reserved == Some(true) && !settings["systemReserved"].is_null() {
            return Err("spec.autoSizingReserved: cannot be true together with kubeletConfig.systemReserved".into());
        }
        if spec.log_level.is_some_and(|it| !(0..=10).contains(&it)) {
            return Err("spec.logLevel: must be from 0 to 10".into());
        }
        let spec = json!({"kubeletConfig": settings, "logLevel": spec.log_level, "autoSizingReserved": spec.auto_sizing_reserved});
        let mut warnings: Vec<String> = notes
            .unknown
            .iter()
            .map(|path| format!("{path}: is not a setting of the kubelet, and is ignored"))
            .collect();
        if leaves(&spec).is_empty() && !warnings.is_empty() {
            return Err(warnings.swap_remove(0));
        }
        Ok(Request { spec, warnings })
    }

    fn generate(site: &Site<'_>, specs: &[&Value]) -> Result<Config, String> {
        let spec = add_up(specs);
        let own = &spec["kubeletConfig"];
        let base = base_settings(site)?;
        let mut settings =
            base.clone().unwrap_or(json!({"staticPodPath": "/etc/kubernetes/manifests"}));
        if let Some(field) =
            NOT_FOR_USERS.iter().find(|it| own.get(**it).is_some_and(|own| *own != settings[**it]))
        {
            return Err(format!("spec.kubeletConfig.{field}: may not be changed"));
        }
        require_gates(site, own, &settings)?;
        if base.is_none() {
            settings = json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"});
            // The kubelet defaults this to true before it reads its `--config-dir`.
            if own["maxParallelImagePulls"].as_i64() > Some(1) {
                settings["serializeImagePulls"] = false.into();
            }
        }
        if !own["reservedSystemCPUs"].is_null() {
            forget_system_cgroup(&mut settings);
        }
        json_patch::merge(&mut settings, own);
        let is_sized = spec["autoSizingReserved"] == true || sizing::is_openshifts(&site.base);
        schema::check(&settings, is_sized, base.is_none())
            .map_err(|why| format!("spec.kubeletConfig.{why}"))?;

        let mut config = Config::default();
        config.files.extend(sizing::file(&site.base, &spec));
        let level = spec["logLevel"].as_i64();
        if base.is_some() {
            config.files.insert(KUBELET_CONFIG.into(), whole_file(site, settings));
            level.into_iter().for_each(|level| add_log_level(&mut config, &site.base, level));
            // A node that Ignition sets up has no daemon until its kubelet runs.
            if let Some((name, text)) = layout::unit_dropin(&config, &site.base) {
                config.units.entry(KUBELET_UNIT.into()).or_default().dropins.insert(name, text);
            }
        } else if level.is_some() || !leaves(own).is_empty() {
            level.into_iter().for_each(|level| settings["logging"]["verbosity"] = level.into());
            config.files.insert(SETTINGS.into(), templates::kubelet_file(settings));
        }
        if let Some(stored) =
            site.stored.and_then(|it| it.intact()).filter(|it| means_the_same(it, &config))
        {
            return Ok(stored.clone());
        }
        let has_policy =
            ["cpuManagerPolicy", "memoryManagerPolicy"].iter().any(|it| !own[*it].is_null());
        if has_policy && !site.base.units.contains_key(OPENSHIFTS_CHECKPOINTS_UNIT) {
            let contents = Some(include_str!("checkpoints.service").into());
            config.units.insert(
                CHECKPOINTS_UNIT.into(),
                Unit { contents, enabled: Some(true), ..Unit::default() },
            );
        }
        Ok(config)
    }

    fn found(config: &Config) -> Leaves {
        let whole = config.files.get(KUBELET_CONFIG);
        let settings = whole.or(config.files.get(SETTINGS)).and_then(|it| it.contents.document());
        let mut spec = json!({"kubeletConfig": settings});
        let command = Command::find(config);
        let variable = command
            .variables
            .get(LOG_VARIABLE)
            .filter(|_| whole.is_some() && command.line.is_empty());
        spec["logLevel"] = match command.flag("v").or(variable.map(String::as_str)) {
            Some(level) => json!(level.parse::<i64>().ok()),
            None => spec["kubeletConfig"]["logging"]["verbosity"].clone(),
        };
        sizing::correct(&mut spec, config);
        let layout = Layout::find(config);
        let mut found = leaves(&spec);
        found.retain(|path, _| {
            path.strip_prefix("kubeletConfig.").is_none_or(|it| layout.overrider(it).is_none())
        });
        found
    }

    fn obstacle(node: &Node, config: &Config, wanted: &Leaves) -> Option<String> {
        if let Some(why) = node.kubelet_minor.and_then(|minor| too_new(wanted, minor)) {
            return Some(why);
        }
        let layout = node.layout()?;
        let is_whole = config.files.contains_key(KUBELET_CONFIG);
        if is_whole && layout.kubelet == Some(Kubelet::Kubeadm) {
            return Some(format!(
                "kubeadm set it up, but the pool has a {KUBELET_CONFIG} for OpenShift's layout"
            ));
        }
        if let Some(why) = layout::unreachable_kubelet(node).filter(|_| !is_whole) {
            return Some(why);
        }
        if layout.is_detached {
            return Some(format!(
                "the kubelet's unit has been changed, and no longer uses {}; mend that with `touch {}` on the node",
                layout::FOLDER,
                crate::daemon::FORCE
            ));
        }
        let has_drifted = |why: &&str| {
            node.has(node.desired())
                && [KUBELET_CONFIG, layout::FOLDER].iter().any(|it| why.contains(it))
        };
        if let Some(why) = node.reported_error().filter(has_drifted) {
            return Some(why.into());
        }
        wanted.iter().find_map(|(path, value)| {
            let setting = match path.as_str() {
                "logLevel" if !is_whole => "logging.verbosity",
                "autoSizingReserved" if *value == true => "systemReserved.memory",
                _ => path.strip_prefix("kubeletConfig.")?,
            };
            Some(format!("spec.{path}: is overridden by {}", layout.overrider(setting)?))
        })
    }
}

/// Without `apiVersion` and `kind`, which OpenShift ignores too.
fn read_settings(given: &Value, notes: &mut Notes) -> Result<Value, String> {
    let mut settings =
        fields::read(schema::SETTINGS, given, "spec.kubeletConfig", notes)?.unwrap_or(json!({}));
    json_patch::merge(&mut settings, &json!({"apiVersion": null, "kind": null}));
    Ok(settings)
}

/// One spec, in which the later ones prevail. Of the two ways to reserve resources, only the later is kept.
fn add_up(specs: &[&Value]) -> Value {
    let mut sum = json!({"kubeletConfig": {}});
    for spec in specs {
        if spec["autoSizingReserved"] == true {
            json_patch::merge(&mut sum, &json!({"kubeletConfig": {"systemReserved": null}}));
        } else if !spec["kubeletConfig"]["systemReserved"].is_null() {
            sum["autoSizingReserved"] = Value::Null;
        }
        for field in
            ["autoSizingReserved", "logLevel"].into_iter().filter(|it| !spec[*it].is_null())
        {
            sum[field] = spec[field].clone();
        }
        for (field, value) in spec["kubeletConfig"].as_object().into_iter().flatten() {
            // A null stays, so that it removes the field from the pool's own settings.
            json_patch::merge(&mut sum["kubeletConfig"][field], value);
        }
    }
    sum
}

/// The settings that the pool has without any KubeletConfig. `None` if each node has its own.
fn base_settings(site: &Site<'_>) -> Result<Option<Value>, String> {
    if let Some(file) = site.base.files.get(KUBELET_CONFIG) {
        let settings = file.contents.document().filter(|it| it["kind"] == "KubeletConfiguration");
        let why = format!(
            "pool {} has a {KUBELET_CONFIG} that is no KubeletConfiguration, or is too large",
            site.pool
        );
        return settings.map(Some).ok_or(why);
    }
    let stored = site
        .stored
        .map(|it| it.config.as_ref().is_ok_and(|it| it.files.contains_key(KUBELET_CONFIG)));
    let kinds: Vec<Kubelet> =
        site.members.iter().filter_map(|node| node.layout()?.kubelet).collect();
    // Release 0.1 gave such a pool the whole file, from our defaults. Nodes that run on that keep it.
    if stored == Some(true) && !kinds.is_empty() && !kinds.contains(&Kubelet::Kubeadm) {
        return Ok(Some(templates::kubelet_defaults()));
    }
    site.require_reachable(stored == Some(false), layout::unreachable_kubelet).map(|()| None)
}

/// The pool's own file if no setting differs, since the same in other words would reboot the pool.
fn whole_file(site: &Site<'_>, settings: Value) -> File {
    let new = leaves(&settings);
    let written = templates::kubelet_file(settings);
    let is_same = |file: &&File| {
        let old = leaves(&file.contents.document().unwrap_or_default());
        old.len() == new.len() && missing(&new, &old).is_none()
    };
    // Release 0.1 always wrote the file anew. Going back to the pool's own would be a reboot too.
    let stored = site.stored.and_then(|it| it.intact()?.files.get(KUBELET_CONFIG));
    let is_stored = stored.is_some_and(|it| it.contents == written.contents);
    let own = site.base.files.get(KUBELET_CONFIG).filter(|it| !is_stored && is_same(it));
    own.cloned().unwrap_or(written)
}

/// Passes unless a setting needs a feature gate that some member is known to have off.
fn require_gates(site: &Site<'_>, own: &Value, base: &Value) -> Result<(), String> {
    let is_default =
        |it: &Value| it.is_null() || *it == false || it.as_str().and_then(seconds) == Some(0.1);
    for (field, gate) in schema::GATED {
        let is_off = |node: &&&Node| {
            node.kubelet_minor.is_some_and(|minor| minor <= schema::GATED_UNTIL)
                && node.layout().is_some_and(|it| !it.gates.contains(gate))
        };
        if !is_default(&own[field])
            && own[field] != base[field]
            && base["featureGates"][gate] != true
            && let Some(node) = site.members.iter().find(is_off)
        {
            let node = node.name();
            return Err(format!(
                "spec.kubeletConfig.{field}: needs the feature gate {gate}, which is off on Node {node}"
            ));
        }
    }
    Ok(())
}

/// Names a setting that a kubelet of this minor version does not know, and so ignores.
fn too_new(wanted: &Leaves, minor: u32) -> Option<String> {
    let mut fields =
        wanted.keys().filter_map(|it| it.strip_prefix("kubeletConfig.")?.split('.').next());
    let (field, first) = fields.find_map(|field| {
        schema::FIRST_MINOR.iter().find(|(name, first)| *name == field && minor < *first)
    })?;
    Some(format!(
        "spec.kubeletConfig.{field}: needs a kubelet of 1.{first} or later, and this one is 1.{minor}"
    ))
}

/// OpenShift's base configs enforce `systemReserved` through a cgroup, which the kubelet refuses beside reserved CPUs.
fn forget_system_cgroup(settings: &mut Value) {
    json_patch::merge(settings, &json!({"systemReservedCgroup": null}));
    if let Some(Value::Array(enforced)) = settings.get_mut("enforceNodeAllocatable") {
        enforced.retain(|it| !it.as_str().is_some_and(|it| it.starts_with("system-reserved")));
    }
}

/// OpenShift's base configs have this drop-in as a plain file, and a path cannot be both.
fn add_log_level(config: &mut Config, base: &Config, level: i64) {
    let path = unit::dropin_path(KUBELET_UNIT, LOG_DROPIN);
    if base.files.contains_key(&path) {
        let text = format!("[Service]\nEnvironment=\"{LOG_VARIABLE}={level}\"\n");
        config.files.insert(path, File::new(text, DEFAULT_MODE));
    } else {
        let dropins = &mut config.units.entry(KUBELET_UNIT.into()).or_default().dropins;
        dropins
            .insert(LOG_DROPIN.into(), format!("[Service]\nEnvironment={LOG_VARIABLE}={level}\n"));
    }
}

/// Whether a kubelet would do the same with both, so that replacing `stored` would be a reboot for nothing.
fn means_the_same(stored: &Config, new: &Config) -> bool {
    let split = |config: &Config| {
        let mut rest = config.clone();
        let mut notes = Notes::default();
        let settings = rest.files.remove(KUBELET_CONFIG)?.contents.document()?;
        let settings = read_settings(&settings, &mut notes).ok().filter(|_| !notes.has_mended)?;
        Some((settings, rest.digest()))
    };
    split(stored).is_some_and(|it| Some(it) == split(new))
}
