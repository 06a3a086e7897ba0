//! What OpenShift's controller adds to a rendered config from elsewhere than the pool's MachineConfigs.

use std::collections::BTreeSet;

use kube::ResourceExt;
use machine_config_api::{ControllerConfigSpec, MachineConfigPool};
use serde_json::Value;

use crate::{
    Cluster, Config, Source,
    config::Contents,
    generated::PULL_SECRET,
    os::Os,
    pool::{WORKER, last_good},
};

/// Also the start of the paths of its drop-ins.
const REGISTRIES: &str = "/etc/containers/registries.conf";
/// Twice what Kubernetes stores, which allows for other white space.
const LARGEST_SECRET: usize = 2 << 20;

/// Completes `config`, which `sources` were merged into, if OpenShift generated any of them. Gives warnings.
pub(crate) fn complete(
    cluster: &Cluster,
    pool: &MachineConfigPool,
    sources: &[&Source],
    config: &mut Config,
) -> Vec<String> {
    if !sources.iter().any(|it| it.is_inherited()) {
        return Vec::new();
    }
    let mut warnings = cluster.openshift.problems.clone();
    warnings.extend(add_images(cluster, pool, sources, &mut config.os).err());
    warnings.extend(renew_pull_secret(cluster, pool, sources, config).err());
    warnings.extend(mirrors_not_in_force(cluster, config));
    warnings
}

/// OpenShift's generated configs name no image. Unless the administrator's do, the ControllerConfig does. If the
/// image came from an OSImageStream, which is not supported, the pool keeps the one that it has.
fn add_images(
    cluster: &Cluster,
    pool: &MachineConfigPool,
    sources: &[&Source],
    os: &mut Os,
) -> Result<(), String> {
    let spec = cluster.controller_config.as_ref().map(|it| &it.spec);
    let stated = spec.filter(|_| pool.spec.os_image_stream.is_none()).map(Os::of_cluster);
    let error = stated.clone().and_then(Result::err);
    let stated = stated.and_then(Result::ok).unwrap_or_default();
    let worker = cluster.pools.iter().find(|it| it.name_any() == WORKER);
    let had = kept(cluster, pool).or_else(|| kept(cluster, worker?));
    let had = had.map(|it| it.os.clone()).unwrap_or_default();
    let mut chosen = Os::default();
    let own = sources.iter().filter(|it| !it.is_inherited());
    own.filter_map(|it| it.intact()).for_each(|it| chosen.merge(&it.os));

    // Naming an image where a config of ours named none would reboot every Node. New ones get it from the server.
    let stays_without = target(cluster, pool)
        .is_some_and(|it| it.is_ours() && it.intact().is_some_and(|it| it.os.image.is_none()));
    if !stays_without {
        os.image = chosen.image.or(stated.image).or(os.image.take()).or(had.image);
    }
    os.extensions_image = (chosen.extensions_image.or(stated.extensions_image))
        .or(os.extensions_image.take())
        .or(had.extensions_image);
    error.map_or(Ok(()), Err)
}

impl Os {
    /// The images that a ControllerConfig names.
    pub(crate) fn of_cluster(spec: &ControllerConfigSpec) -> Result<Self, String> {
        let images = machine_config_api::MachineConfigSpec {
            os_image_url: spec.base_os_container_image.clone(),
            extensions_image: spec.base_os_extensions_container_image.clone(),
            ..Default::default()
        };
        Self::read(&images)
            .map_err(|why| format!("the ControllerConfig's images are not used: {why}"))
    }
}

fn target<'a>(cluster: &'a Cluster, pool: &MachineConfigPool) -> Option<&'a Source> {
    cluster.configs.get(&pool.spec.configuration.name).map(AsRef::as_ref)
}

/// OpenShift's last config for the pool, and after the hand-over the last one that worked.
fn kept<'a>(cluster: &'a Cluster, pool: &MachineConfigPool) -> Option<&'a Config> {
    let target = target(cluster, pool)?;
    let good = cluster.configs.get(last_good(pool)).filter(|_| !target.is_inherited());
    good.and_then(|it| it.intact()).or(target.intact())
}

/// OpenShift's generated config holds the pull secret as it was when OpenShift's controller last ran.
fn renew_pull_secret(
    cluster: &Cluster,
    pool: &MachineConfigPool,
    sources: &[&Source],
    config: &mut Config,
) -> Result<(), String> {
    let has_it = |it: &&&Source| it.intact().is_some_and(|it| it.files.contains_key(PULL_SECRET));
    let is_theirs = sources.iter().rfind(has_it).is_some_and(|it| it.is_inherited());
    let Some(file) = config.files.get_mut(PULL_SECRET).filter(|_| is_theirs) else { return Ok(()) };
    let stale = |why: &str| format!("changes of the pull secret do not reach the pool: {why}");
    if sources.iter().any(|it| it.is_inherited() && it.name().ends_with("-internalreleaseimage")) {
        return Err(stale("OpenShift added its InternalReleaseImage's credentials to it"));
    }
    let ours = target(cluster, pool).filter(|it| it.is_ours()).and_then(Source::intact);
    if let Some(last) = ours.and_then(|it| it.files.get(PULL_SECRET)) {
        file.contents = last.contents.clone();
    }
    let Some(live) = &cluster.pull_secret else { return Ok(()) };
    let live = live.as_ref().map_err(|why| stale(why))?;
    let parse = |it: &Contents| {
        serde_json::from_str::<Value>(&actuator_api::text::decode(&it.bytes()).ok()?).ok()
    };
    let parsed = parse(live).filter(Value::is_object).ok_or(stale("it is not a JSON object"))?;
    if file.contents.size() > LARGEST_SECRET || parse(&file.contents).as_ref() != Some(&parsed) {
        file.contents = Contents::new(format!("{parsed}\n"));
    }
    Ok(())
}

/// Nothing turns OpenShift's mirror sets into configs any more, so one that is added must not pass in silence.
fn mirrors_not_in_force(cluster: &Cluster, config: &Config) -> Vec<String> {
    let mirrors = &cluster.openshift.mirrors;
    let mut unnamed = BTreeSet::from_iter(mirrors.iter().map(|it| it.0.as_str()));
    for (_, file) in config.files.iter().filter(|(path, _)| path.starts_with(REGISTRIES)) {
        let bytes = file.contents.bytes();
        String::from_utf8_lossy(&bytes)
            .split(['"', '\''])
            .for_each(|word| _ = unnamed.remove(word));
    }
    let absent = mirrors.iter().filter(|it| unnamed.contains(it.0.as_str()));
    let warning = |(mirror, object): &(String, String)| {
        format!(
            "{object}: its mirror {mirror} is not in force; add it to a MachineConfig, in a file under \
             {REGISTRIES}.d"
        )
    };
    absent.map(warning).collect()
}
