//! A pool's MachineConfigs, merged into one that is named for its content.

use k8s_openapi::{
    api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kit_plan::{Event, Parsed, selector};
use kube::{
    Resource, ResourceExt,
    core::{Selector, SelectorExt},
};
use machine_config_api::{MachineConfig, MachineConfigPool, names, pool::Configuration};
use serde_json::json;

use crate::{
    Cluster, Config, Kind, Source, Step,
    cluster::{name, require_readable},
    generated,
    ignition::MOST_BYTES,
    openshift,
    pool::{Pool, WORKER},
};

pub(crate) const PREFIX: &str = "rendered-";
/// etcd takes 1.5 MiB, metadata included.
const MOST_STORED: usize = 1_400_000;

#[derive(Clone, Debug)]
pub struct Rendered {
    pub name: String,
    pub config: Config,
    /// The MachineConfigs' names, in the order of merging.
    pub sources: Vec<String>,
    pub warnings: Vec<String>,
}

/// A pool's selector. As in OpenShift, one that is missing or empty selects nothing.
pub(crate) fn selector(
    field: &str,
    given: Option<&LabelSelector>,
) -> Result<Option<Selector>, String> {
    let selector = given.map(|it| selector::read_at(field, it)).transpose()?;
    Ok(selector.filter(|it| !it.selects_all()))
}

pub(crate) fn config_selector(pool: &MachineConfigPool) -> Result<Option<Selector>, String> {
    selector("spec.machineConfigSelector", pool.spec.machine_config_selector.as_ref())
}

/// In the order of their names, but worker's first, so that a custom pool's own prevail.
pub(crate) fn sources<'a>(
    cluster: &'a Cluster,
    pool: &MachineConfigPool,
) -> Result<Vec<&'a Source>, String> {
    let selector = config_selector(pool)?;
    let is_selected =
        |it: &&Source| selector.as_ref().is_some_and(|s| s.matches(it.object.labels()));
    let all = cluster.configs.values().map(AsRef::as_ref);
    let mut sources: Vec<_> = all.filter(is_selected).filter(|it| !it.is_rendered()).collect();
    sources.sort_by_key(|it| name(pool) != WORKER && it.role() != Some(WORKER));
    Ok(sources)
}

/// The start of the names of the pool's rendered configs.
pub(crate) fn name_prefix(pool: &MachineConfigPool) -> String {
    format!("{PREFIX}{}-", name(pool))
}

pub fn render(cluster: &Cluster, pool: &Parsed<MachineConfigPool>) -> Result<Rendered, String> {
    require_readable(pool)?;
    let sources = sources(cluster, pool)?;
    let mut config = Config::default();
    let mut warnings = Vec::new();
    for source in &sources {
        let of = |what: &String| format!("MachineConfig {}: {what}", source.name());
        if source.is_edited() {
            return Err(of(&"is generated, and has been edited; undo that, or delete it".into()));
        }
        config.merge(source.config.as_ref().map_err(of)?);
        warnings.extend(source.warnings.iter().map(of));
    }
    config.check_paths().map_err(|why| name_the_clash(&sources, why))?;
    // Before anything is unpacked, and again with what is added.
    check_size(&config)?;
    warnings.extend(openshift::complete(cluster, pool, &sources, &mut config));
    check_size(&config)?;
    let unsupported = [
        ("osImageStream", pool.spec.os_image_stream.is_some()),
        ("pinnedImageSets", !pool.spec.pinned_image_sets.is_empty()),
    ];
    warnings.extend(
        unsupported.iter().filter(|it| it.1).map(|(it, _)| format!("spec.{it}: is not supported")),
    );
    warnings
        .extend(sources.is_empty().then(|| "spec.machineConfigSelector: selects nothing".into()));

    let config = config.settled();
    let name = name_prefix(pool) + &config.digest();
    if !cluster.configs.contains_key(&name) {
        let size = json!(config.to_spec()).to_string().len();
        if size > MOST_STORED {
            return Err(format!(
                "merged, the MachineConfigs take {size} bytes; an object holds {MOST_STORED}"
            ));
        }
    }
    let sources = sources.iter().map(|it| it.name().into()).collect();
    Ok(Rendered { name, config, sources, warnings })
}

/// Passes if the files of a merged config are within the limit of a single one.
pub(crate) fn check_size(config: &Config) -> Result<(), String> {
    if config.files.values().map(|file| file.contents.size()).sum::<usize>() <= MOST_BYTES {
        return Ok(());
    }
    Err(format!("the MachineConfigs' files together are larger than {} MiB", MOST_BYTES >> 20))
}

/// Finds by bisection the source whose paths cannot be on a disk with those before it. `why` is said of them all.
fn name_the_clash(sources: &[&Source], why: String) -> String {
    let check_up_to = |last: usize| {
        let mut merged = Config::default();
        sources[..=last].iter().filter_map(|it| it.intact()).for_each(|it| merged.merge(it));
        merged.check_paths()
    };
    let before_the_last = Vec::from_iter(0..sources.len() - 1);
    let culprit = before_the_last.partition_point(|last| check_up_to(*last).is_ok());
    let why = check_up_to(culprit).err().unwrap_or(why);
    format!("MachineConfig {}: {why}", sources[culprit].name())
}

/// Stores the pool's rendered config, and only then points the pool at it.
pub fn step(cluster: &Cluster, pool: &Pool<'_>) -> Option<Step> {
    let rendered = pool.rendered.as_ref().ok().filter(|_| !pool.is_inherited)?;
    let stored = cluster.configs.get(&rendered.name).map(AsRef::as_ref);
    if stored.is_none_or(|it| !it.is_ours() || it.is_edited()) {
        let instead = format!("the MachineConfigs of pool {}", pool.name());
        let mut object = generated::object(&rendered.name, None, &rendered.config, &instead);
        object.metadata.finalizers = Some(vec![names::IN_USE.into()]);
        return Some(generated::replace(stored, object));
    }
    let reference = |name: &String| ObjectReference {
        api_version: Some(MachineConfig::api_version(&()).into()),
        kind: Some(MachineConfig::kind(&()).into()),
        name: Some(name.clone()),
        ..ObjectReference::default()
    };
    let source = rendered.sources.iter().map(reference).collect();
    let old = &pool.object.spec.configuration;
    let new = Configuration { name: rendered.name.clone(), source };
    let patch = json!({"spec": {"configuration": kit_plan::patch::difference(old, &new)?}});
    let step = Step::patch(Kind::Pool, &pool.object.metadata, patch);
    let event = (old.name != new.name).then(|| Event::normal("RenderedConfigGenerated", new.name));
    Some(Step { event, ..step })
}
