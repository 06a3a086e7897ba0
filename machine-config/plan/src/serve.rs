//! What a booting node is given.

use machine_config_api::{MachineConfig, MachineConfigPool, MachineConfigSpec, names};
use serde_json::{Value, json};

use crate::{
    Source,
    config::File,
    generated::BOOTSTRAP_KUBECONFIG,
    ignition::{
        self, NEWEST_MINOR,
        write::{self, Version},
    },
    node::DONE,
    pool,
};

pub const MEDIA_TYPE: &str = "application/vnd.coreos.ignition+json";
/// The daemon's first knowledge of its node, where OpenShift's keeps it too.
pub const FIRST_CONFIG: &str = "/etc/machine-config-daemon/currentconfig";
const FIRST_ANNOTATIONS: &str = "/etc/machine-config-daemon/node-annotations.json";
/// CoreOS reads `fips` here before its first boot.
const OPERATING_SYSTEM: &str = "/etc/ignition-machine-config-encapsulated.json";
pub(crate) const RESERVED: [&str; 3] = [FIRST_CONFIG, FIRST_ANNOTATIONS, OPERATING_SYSTEM];

/// The rendered config for the pool's new nodes, or empty. None gets what the rest are kept from.
pub fn config_name(pool: &MachineConfigPool) -> &str {
    let good = pool::last_good(pool);
    let is_held = pool.spec.paused || pool::halt(pool).is_some();
    if is_held && !good.is_empty() { good } else { &pool.spec.configuration.name }
}

/// The Ignition config, or why the client can have none that it accepts.
pub fn ignition(
    rendered: &Source,
    kubeconfig: Option<&[u8]>,
    accept: &str,
) -> Result<Value, String> {
    let mut config = rendered.config.clone()?;
    let name = rendered.name();
    let mut own = MachineConfig::new(name, rendered.object.spec.clone());
    own.metadata.annotations = rendered.object.metadata.annotations.clone();
    let system = MachineConfig::new(name, MachineConfigSpec { config: None, ..own.spec.clone() });
    let annotations = json!({names::CURRENT: name, names::DESIRED: name, names::STATE: DONE});
    for (path, value) in [
        (FIRST_CONFIG, json!(own)),
        (FIRST_ANNOTATIONS, annotations),
        (OPERATING_SYSTEM, json!(system)),
    ] {
        config.files.insert(path.into(), File::new(value.to_string(), 0o600));
    }
    if let Some(kubeconfig) = kubeconfig {
        config.files.entry(BOOTSTRAP_KUBECONFIG.into()).or_insert(File::new(kubeconfig, 0o600));
    }

    let mut refusal = None;
    for asked in versions(accept) {
        let written = version(asked)
            .ok_or(format!("Ignition {asked:?} is not served; ask for 2.2.0, or 3.0.0 to 3.5.0"));
        let written = written.and_then(|version| {
            let why =
                |path| format!("{name} has {path}, which cannot be said in Ignition {version}");
            write::at_version(&config, version).map_err(why)
        });
        match written {
            Ok(written) => return Ok(written),
            Err(why) => _ = refusal.get_or_insert(why),
        }
    }
    // Ignition also accepts `*/*`, but could read nothing else.
    refusal.map_or_else(|| Ok(write::oldest_fit(&config)), Err)
}

/// The versions that an `Accept` header names, best first.
fn versions(accept: &str) -> Vec<&str> {
    let offers = accept.split(',').take(8).filter_map(|range| {
        let (type_, parameters) = range.split_once(';')?;
        let parameter = |name: &str| {
            let mut pairs = parameters.split(';').filter_map(|it| it.split_once('='));
            let (_, value) = pairs.find(|(key, _)| key.trim().eq_ignore_ascii_case(name))?;
            Some(value.trim().trim_matches('"'))
        };
        let weight = parameter("q").and_then(|q| q.parse::<f32>().ok()).unwrap_or(1.0);
        (type_.trim().eq_ignore_ascii_case(MEDIA_TYPE) && weight > 0.0)
            .then_some((weight, parameter("version")?))
    });
    let mut offers: Vec<_> = offers.collect();
    offers.sort_by(|a, b| b.0.total_cmp(&a.0));
    offers.into_iter().map(|(_, version)| version).collect()
}

/// A client names its newest version, and reads all earlier ones of that major number.
fn version(asked: &str) -> Option<Version> {
    let (major, rest) = asked.split_once('.')?;
    let minor: u32 = rest.split('.').next()?.parse().ok()?;
    let minor = minor.checked_sub(asked.ends_with("-experimental").into())?;
    match (major, minor) {
        ("2", 2..) => Some(Version::V2_2),
        ("3", _) => Some(Version::V3(minor.min(NEWEST_MINOR))),
        _ => None,
    }
}

/// The user data that sends a new node to the server. `url` has no `/` at its end.
pub fn pointer(url: &str, pool: &str, ca: Option<&[u8]>, token: &str) -> String {
    let header = json!({"name": "Authorization", "value": format!("Bearer {token}")});
    let merge = json!({"source": format!("{url}/config/{pool}"), "httpHeaders": [header]});
    let mut ignition = json!({"version": ignition::version(2), "config": {"merge": [merge]}});
    if let Some(ca) = ca {
        ignition["security"] =
            json!({"tls": {"certificateAuthorities": [{"source": ignition::data_url(ca)}]}});
    }
    json!({"ignition": ignition}).to_string()
}
