//! KubeletConfigs, laid over the kubelet's settings that a pool has without them.

use std::{collections::BTreeMap, mem::discriminant};

use actuator_api::manifest;
use jiff::Timestamp;
use kit_plan::{Parsed, patch, selector};
use kube::{ResourceExt, core::SelectorExt};
use machine_api::{Conditions, RawJson};
use machine_config_api::{KubeletConfig, KubeletConfigStatus, MachineConfigPool, names};
use serde_json::{Value, json};

use super::{
    templates::{self, KUBELET_CONFIG, KUBELET_UNIT},
    tls,
};
use crate::{
    Cluster, Config, Kind, Source, Step, Write,
    cluster::{name, require_readable},
    render,
    step::condition,
};

/// They must agree with the rest of the node and the cluster.
const NOT_FOR_USERS: [&str; 6] =
    ["apiVersion", "cgroupDriver", "clusterDNS", "clusterDomain", "featureGates", "kind"];
const SUFFIX: &str = "-generated-kubelet";

type Given = Parsed<KubeletConfig>;

fn is_generated(source: &Source) -> bool {
    source.name().starts_with("99-") && source.name().contains(SUFFIX) && !source.is_rendered()
}

fn generated_name(pool: &MachineConfigPool) -> String {
    format!("99-{}{SUFFIX}", name(pool))
}

fn selects(given: &Given, pool: &MachineConfigPool) -> Result<bool, String> {
    require_readable(given)?;
    let Some(selector) = &given.spec.machine_config_pool_selector else { return Ok(false) };
    Ok(selector::read_at("spec.machineConfigPoolSelector", selector)?.matches(pool.labels()))
}

/// While any KubeletConfig that may be the pool's is bad, its generated config stays as it is.
pub(super) fn steps(cluster: &Cluster) -> Vec<Step> {
    let Some(all) = &cluster.kubelets else { return Vec::new() };
    let ours = cluster.configs.values().filter(|it| it.is_ours() && is_generated(it));
    let mut unwanted = BTreeMap::from_iter(ours.map(|it| (it.name(), it)));
    let mut steps = Vec::new();
    for pool in &cluster.pools {
        let own: Vec<&Given> = all.iter().filter(|it| selects(it, pool) != Ok(false)).collect();
        if own.is_empty() {
            continue;
        }
        let generated = generated_name(pool);
        unwanted.remove(generated.as_str());
        if let Ok(config) = generate(cluster, pool, &own) {
            let instead = own.iter().map(|it| format!("KubeletConfig {}", it.name_any()));
            let instead = instead.collect::<Vec<_>>().join(" or ");
            steps.extend(super::ensure(cluster, &generated, name(&**pool), &config, &instead));
        }
    }
    let going = unwanted.values().filter(|it| it.object.metadata.deletion_timestamp.is_none());
    steps.extend(going.map(|it| Step::new(Kind::Config, &it.object.metadata, Write::Delete)));
    steps
}

/// The pools that it is for, or what is wrong with it.
fn selected_pools<'a>(cluster: &'a Cluster, given: &Given) -> Result<Vec<&'a str>, String> {
    let mut pools = Vec::new();
    for pool in &cluster.pools {
        if selects(given, pool)? {
            generate(cluster, pool, &[given])?;
            pools.push(name(&**pool));
        }
    }
    if pools.is_empty() {
        Err("spec.machineConfigPoolSelector: selects no pool".into())
    } else {
        Ok(pools)
    }
}

/// What is wrong with each KubeletConfig that is bad.
pub(super) fn errors(cluster: &Cluster) -> Vec<String> {
    let error = |given: &Given| {
        let error = selected_pools(cluster, given).err()?;
        Some(format!("KubeletConfig {}: {error}", given.name_any()))
    };
    cluster.kubelets.iter().flatten().filter_map(error).collect()
}

pub fn statuses(cluster: &Cluster, now: Timestamp) -> Vec<Step> {
    let status = |given: &Given| {
        let (type_, message) = match selected_pools(cluster, given) {
            Ok(pools) => ("Success", format!("It is for the pools {}", pools.join(", "))),
            Err(error) => ("Failure", error),
        };
        let old = given.status.clone().unwrap_or_default();
        let mut conditions = Conditions::default();
        conditions.put(type_, old.conditions.get(type_).cloned());
        conditions.set(condition(type_, true, "", &message, now));
        let new =
            KubeletConfigStatus { observed_generation: given.metadata.generation, conditions };
        let patch = patch::status(&old, &new, &given.metadata)?;
        Some(Step::new(Kind::Kubelet, &given.metadata, Write::Status(patch)))
    };
    cluster.kubelets.iter().flatten().filter_map(status).collect()
}

fn generate(cluster: &Cluster, pool: &MachineConfigPool, all: &[&Given]) -> Result<Config, String> {
    let mut settings = base(cluster, pool)?;
    let mut config = Config::default();
    for given in all {
        selects(given, pool)?;
        let spec = &given.spec;
        let value = |field: &str, raw: &Option<RawJson>| {
            raw.as_ref()
                .map(|it| it.to_value().ok_or(format!("spec.{field}: is nested too deeply")))
                .transpose()
        };
        if spec.auto_sizing_reserved == Some(true) {
            return Err(
                "spec.autoSizingReserved: is not supported; set kubeletConfig.systemReserved"
                    .into(),
            );
        }
        if let Some(profile) = value("tlsSecurityProfile", &spec.tls_security_profile)? {
            let tls =
                tls::settings(&profile).map_err(|why| format!("spec.tlsSecurityProfile.{why}"))?;
            overlay(&mut settings, &tls, "spec.tlsSecurityProfile")?;
        }
        let own = value("kubeletConfig", &spec.kubelet_config)?.unwrap_or(json!({}));
        let differs = |field: &&&str| own.get(**field).is_some_and(|it| *it != settings[**field]);
        if let Some(field) = NOT_FOR_USERS.iter().find(differs) {
            return Err(format!("spec.kubeletConfig.{field}: may not be changed"));
        }
        overlay(&mut settings, &own, "spec.kubeletConfig")?;
        if let Some(level) = spec.log_level {
            let dropins = &mut config.units.entry(KUBELET_UNIT.into()).or_default().dropins;
            dropins.insert(
                "20-logging.conf".into(),
                format!("[Service]\nEnvironment=KUBELET_LOG_LEVEL={level}\n"),
            );
        }
    }
    config.files.insert(KUBELET_CONFIG.into(), templates::kubelet_file(settings));
    Ok(config)
}

/// The settings that the pool has without any KubeletConfig.
fn base(cluster: &Cluster, pool: &MachineConfigPool) -> Result<Value, String> {
    let pool_name = name(pool);
    let generated = generated_name(pool);
    let of_pool = |why: String| format!("pool {pool_name}: {why}");
    let mut others = cluster.configs.values().filter(|it| !it.is_ours());
    if let Some(other) = others.find(|it| it.name().starts_with(&generated)) {
        let why = format!(
            "MachineConfig {} is not Millwright's; delete it to have this take effect",
            other.name()
        );
        return Err(of_pool(why));
    }
    let labels = [(names::ROLE.to_owned(), pool_name.to_owned())].into();
    if !render::config_selector(pool).map_err(of_pool)?.is_some_and(|it| it.matches(&labels)) {
        return Err(of_pool(format!(
            "spec.machineConfigSelector: does not select {}={pool_name}",
            names::ROLE
        )));
    }
    let sources = render::sources(cluster, pool).map_err(of_pool)?;
    for source in sources.into_iter().rev().filter(|it| !is_generated(it)) {
        let unusable = |why: &str| format!("MachineConfig {} {why}", source.name());
        let config = source.intact().ok_or_else(|| unusable("must be mended first"))?;
        if let Some(file) = config.files.get(KUBELET_CONFIG) {
            let settings =
                manifest::parse(file.contents.bytes()).ok().and_then(|mut all| all.pop());
            let why = format!("has a {KUBELET_CONFIG} that is no KubeletConfiguration");
            return settings
                .filter(|it| it["kind"] == "KubeletConfiguration")
                .ok_or_else(|| unusable(&why));
        }
    }
    Ok(templates::kubelet_defaults())
}

/// Null removes. A kubelet that cannot parse its settings does not start, so known types are kept.
fn overlay(under: &mut Value, over: &Value, path: &str) -> Result<(), String> {
    match (under, over) {
        (Value::Object(under), Value::Object(over)) => {
            for (key, value) in over {
                let path = format!("{path}.{key}");
                match value {
                    Value::Null => _ = under.remove(key),
                    _ => overlay(under.entry(key).or_insert(Value::Null), value, &path)?,
                }
            }
        }
        (under, over) if under.is_null() || discriminant(under) == discriminant(over) => {
            *under = over.clone()
        }
        (under, _) => return Err(format!("{path}: must be of the same type as {under}")),
    }
    Ok(())
}
