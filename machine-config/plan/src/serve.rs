//! What a booting node is given.

use kit_plan::Why;
use machine_config_api::{
    ControllerConfigSpec, MachineConfig, MachineConfigPool, MachineConfigSpec, names,
};
use serde_json::{Value, json};

pub use crate::ignition::write::Version;
use crate::{
    Cluster, Config, Source, bootstrap,
    config::File,
    generated::BOOTSTRAP_KUBECONFIG,
    ignition::{NEWEST_MINOR, write},
    node::DONE,
    os::Os,
    pool, supplied,
};

pub const MEDIA_TYPE: &str = "application/vnd.coreos.ignition+json";
/// The rendered config that the node was born with, where OpenShift's server puts it too.
pub const SERVED_CONFIG: &str = "/etc/mcs-machine-config-content.json";
/// What OpenShift's daemon last applied. Release 0.1's server wrote the rendered config here.
pub const CURRENT_CONFIG: &str = "/etc/machine-config-daemon/currentconfig";
const FIRST_ANNOTATIONS: &str = "/etc/machine-config-daemon/node-annotations.json";
const FIRST_PIVOT: &str = "machineconfiguration.openshift.io/firstPivotConfig";
/// What Ignition does not apply. RHCOS's initramfs reads `fips` here, and OpenShift's first-boot unit the rest.
const ENCAPSULATED: &str = "/etc/ignition-machine-config-encapsulated.json";
pub(crate) const OPENSHIFT_FIRST_BOOT: &str = "machine-config-daemon-firstboot.service";
pub(crate) const RESERVED: [&str; 4] =
    [SERVED_CONFIG, CURRENT_CONFIG, FIRST_ANNOTATIONS, ENCAPSULATED];

/// What the cluster gives a new node besides its rendered config.
#[derive(Clone, Copy, Default)]
pub struct Supply<'a> {
    pub controller_config: Option<&'a ControllerConfigSpec>,
    pub kubeconfig: Option<&'a [u8]>,
}

/// The rendered config for the pool's new nodes, or empty. None gets what the rest are kept from.
pub fn config_name(pool: &MachineConfigPool) -> &str {
    let good = pool::last_good(pool);
    let is_held = pool.spec.paused || pool::halt(pool).is_some();
    if is_held && !good.is_empty() { good } else { &pool.spec.configuration.name }
}

/// Why the server gives the pool's new nodes no config, though it has one.
pub(crate) fn error(cluster: &Cluster, pool: &MachineConfigPool) -> Option<Why> {
    let spec = cluster.controller_config.as_ref().map(|it| &it.spec);
    let why = bootstrap::lack(cluster.config(config_name(pool))?, spec, !cluster.lacks_kubeconfig)?;
    Some(Why::new("KubeletFileMissing", format!("New nodes get no config, since {why}")))
}

/// The Ignition config, or why the client can have none that it accepts.
pub fn ignition(rendered: &Source, supply: Supply<'_>, accept: &str) -> Result<Value, String> {
    negotiate(accept, |version| in_version(rendered, supply, version))
}

/// What `write` makes of the best version in an `Accept` header that it does not refuse. It is given `None` if the
/// header names no version.
pub fn negotiate<T>(
    accept: &str,
    mut write: impl FnMut(Option<Version>) -> Result<T, String>,
) -> Result<T, String> {
    let mut refusal = None;
    for asked in versions(accept) {
        let version = version(asked)
            .ok_or(format!("Ignition {asked:?} is not served; ask for 2.2.0, or 3.0.0 to 3.5.0"));
        match version.and_then(|version| write(Some(version))) {
            Ok(written) => return Ok(written),
            Err(why) => _ = refusal.get_or_insert(why),
        }
    }
    // Ignition also accepts `*/*`, but could read nothing else.
    refusal.map_or_else(|| write(None), Err)
}

/// The Ignition config in this version, or else in the oldest 3.x that can say it.
pub fn in_version(
    rendered: &Source,
    supply: Supply<'_>,
    version: Option<Version>,
) -> Result<Value, String> {
    let mut config = rendered.config.clone()?;
    let name = rendered.name();
    if let Some(spec) = supply.controller_config {
        config.files.extend(supplied::files(spec, &config).unwrap_or_default());
        // OpenShift's boot images have no kubelet, so a new node needs an image even if its config names none.
        if config.units.contains_key(OPENSHIFT_FIRST_BOOT) {
            config.os.image = config.os.image.or_else(|| Os::of_cluster(spec).ok()?.image);
        }
    }
    crate::coreos::add_for_new_node(&mut config);
    if let Some(kubeconfig) = supply.kubeconfig {
        config.files.entry(BOOTSTRAP_KUBECONFIG.into()).or_insert(File::new(kubeconfig, 0o600));
    }
    let object = |spec| {
        let mut object = MachineConfig::new(name, spec);
        object.metadata.annotations = rendered.object.metadata.annotations.clone();
        json!(object)
    };
    let annotations =
        json!({names::CURRENT: name, names::DESIRED: name, FIRST_PIVOT: name, names::STATE: DONE});
    let file = |value: Value| File::new(value.to_string(), 0o600);
    config.files.insert(SERVED_CONFIG.into(), file(object(rendered.object.spec.clone())));
    config.files.insert(FIRST_ANNOTATIONS.into(), file(annotations));
    let system = encapsulated(&config, version.unwrap_or(Version::V3(2)));
    config.files.insert(ENCAPSULATED.into(), file(object(system)));
    let Some(version) = version else { return Ok(write::oldest_fit(&config)) };
    write::at_version(&config, version)
        .map_err(|path| format!("{name} has {path}, which cannot be said in Ignition {version}"))
}

/// RHCOS stops booting if `fips` is left out, and OpenShift's first-boot unit tries again for ever if `config` is.
fn encapsulated(config: &Config, version: Version) -> MachineConfigSpec {
    let system = Config { os: config.os.clone(), ..Config::default() }.to_spec();
    MachineConfigSpec {
        config: Some((&json!({"ignition": {"version": version.to_string()}})).into()),
        fips: Some(config.fips),
        kernel_type: system.kernel_type.clone().or(Some("default".into())),
        ..system
    }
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
