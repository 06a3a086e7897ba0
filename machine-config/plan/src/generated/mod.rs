//! The MachineConfigs that the controller makes from other objects.

mod fields;
mod kubelet;
mod runtime;
mod templates;
mod tls;
mod tuning;
mod verdict;

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use kit_plan::Event;
use kube::ResourceExt;
use machine_config_api::{ContainerRuntimeConfig, KubeletConfig, MachineConfig, names};

pub use self::templates::{CONTROLLER_CONFIG, KUBELET_CONFIG, KUBELET_UNIT, PULL_SECRET};
pub(crate) use self::{
    runtime::CRIO_DROPIN,
    templates::{BOOTSTRAP_KUBECONFIG, KUBELET_CA, error as template_error, warn_of_gaps},
    verdict::Report,
};
use crate::{
    Cluster, Config, Source, Step, Write,
    pool::{self, Pool},
};

/// The writes that are due. The other configs build on the base ones, and so come after them.
pub fn steps(cluster: &Cluster, pools: &[Pool<'_>]) -> Vec<Step> {
    // Whatever they are made from makes a pass a whole one when it changes.
    let base = if cluster.focus.is_none() { templates::steps(cluster) } else { Vec::new() };
    if base.is_empty() { tuning_steps(cluster, pools) } else { base }
}

fn tuning_steps(cluster: &Cluster, pools: &[Pool<'_>]) -> Vec<Step> {
    let mut steps = tuning::steps::<KubeletConfig>(cluster, pools);
    steps.extend(tuning::steps::<ContainerRuntimeConfig>(cluster, pools));
    steps
}

/// Whether a change of this config may change what is generated, even for a pool that does not select it.
pub(crate) fn bears_on_generation(source: &Source) -> bool {
    source.is_inherited()
        || templates::is_base_name(source.name())
        || tuning::is_generated::<KubeletConfig>(source)
        || tuning::is_generated::<ContainerRuntimeConfig>(source)
}

/// For each KubeletConfig and ContainerRuntimeConfig, the names of the pools that it selects.
pub(crate) fn pools_tuned_together(cluster: &Cluster) -> Vec<BTreeSet<String>> {
    let mut all = tuning::selections::<KubeletConfig>(cluster);
    all.extend(tuning::selections::<ContainerRuntimeConfig>(cluster));
    all
}

/// Which KubeletConfigs and ContainerRuntimeConfigs are in force.
pub(crate) fn report(cluster: &Cluster, pools: &[Pool<'_>], now: Timestamp) -> Report {
    let mut report = Report::default();
    report.add::<KubeletConfig>(cluster, pools, now);
    report.add::<ContainerRuntimeConfig>(cluster, pools, now);
    report
}

/// The cluster as it will be once the generated configs follow its KubeletConfigs and
/// ContainerRuntimeConfigs, and what is wrong with any of those.
pub fn predict(mut cluster: Cluster) -> (Cluster, Vec<String>) {
    let pools = pool::resolve(&cluster);
    let mut errors = Vec::from_iter(verdict::refusals::<KubeletConfig>(&cluster, &pools));
    errors.extend(verdict::refusals::<ContainerRuntimeConfig>(&cluster, &pools));
    for step in tuning_steps(&cluster, &pools) {
        match &step.write {
            Write::Put(it) => {
                cluster.configs.insert(it.name_any(), Arc::new(Source::new((**it).clone())))
            }
            _ => cluster.configs.remove(step.name()),
        };
    }
    (cluster, errors)
}

pub(crate) fn object(
    name: &str,
    role: Option<&str>,
    config: &Config,
    instead: &str,
) -> MachineConfig {
    let mut object = MachineConfig::new(name, config.to_spec());
    object.metadata.labels = role.map(|role| [(names::ROLE.into(), role.into())].into());
    let digest = config.digest();
    let annotations = [
        (names::GENERATED_BY, names::MILLWRIGHT),
        (names::DIGEST, &digest),
        (names::EDIT_INSTEAD, instead),
    ];
    object.metadata.annotations = Some(annotations.map(|(k, v)| (k.into(), v.into())).into());
    object
}

/// The write that makes a config of ours say `config`, if it does not. Another's is left alone.
fn ensure(
    cluster: &Cluster,
    name: &str,
    role: &str,
    config: &Config,
    instead: &str,
) -> Option<Step> {
    let stored = cluster.configs.get(name).map(AsRef::as_ref);
    let is_right = |it: &Source| {
        let said = crate::cluster::annotation(&it.object.metadata, names::EDIT_INSTEAD);
        !it.is_edited()
            && it.digest == Some(config.digest())
            && it.role() == Some(role)
            && said == Some(instead)
    };
    stored
        .is_none_or(|it| it.is_ours() && !is_right(it))
        .then(|| replace(stored, object(name, Some(role), config, instead)))
}

/// Others' labels and annotations stay.
pub(crate) fn replace(stored: Option<&Source>, mut wanted: MachineConfig) -> Step {
    let Some(stored) = stored else { return Step::put(wanted) };
    let (labels, annotations) = (wanted.labels().clone(), wanted.annotations().clone());
    let instead = annotations.get(names::EDIT_INSTEAD).cloned().unwrap_or_default();
    wanted.metadata = stored.object.metadata.clone();
    if !labels.is_empty() {
        wanted.labels_mut().extend(labels);
    }
    wanted.annotations_mut().extend(annotations);
    let warning = format!("It is generated, so the edit has been undone. Edit {instead} instead");
    let event = stored.is_edited().then(|| Event::warning("GeneratedConfigEdited", warning));
    Step { event, ..Step::put(wanted) }
}
