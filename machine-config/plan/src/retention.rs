//! A finalizer keeps a rendered config while a pool or a Node names it. Afterwards it is deleted.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kit_plan::Event;
use kube::ResourceExt;
use machine_config_api::{MachineConfig, names};
use serde_json::json;

use crate::{
    Cluster, Kind, Source, Step, Write, generated,
    pool::{Pool, last_good},
};

/// The last intact copy of each config in use, to put back if someone edits it or forces its deletion.
#[derive(Default)]
pub struct Retention(BTreeMap<String, Arc<Source>>);

impl Retention {
    pub fn steps(&mut self, cluster: &Cluster, pools: &[Pool<'_>]) -> Vec<Step> {
        let mut in_use = cluster.named_configs();
        for pool in &cluster.pools {
            in_use.extend([pool.spec.configuration.name.as_str(), last_good(pool)]);
        }
        in_use.extend(
            pools.iter().filter_map(|pool| Some(pool.rendered.as_ref().ok()?.name.as_str())),
        );

        let rendered = || cluster.configs.values().filter(|it| it.is_rendered());
        self.0.extend(
            rendered().filter(|it| it.intact().is_some()).map(|it| (it.name().into(), it.clone())),
        );
        self.0.retain(|name, _| in_use.contains(name.as_str()));

        let restorations =
            self.0.values().filter_map(|kept| match cluster.configs.get(kept.name()) {
                None => Some(restore(kept)),
                Some(stored) => stored
                    .is_edited()
                    .then(|| generated::replace(Some(stored), kept.object.clone())),
            });
        let mut steps: Vec<Step> = restorations.collect();
        if steps.is_empty() {
            // OpenShift's own are never touched, so that its operator finds them as it left them.
            let ours = rendered().filter(|it| it.is_ours());
            steps.extend(
                ours.filter_map(|it| hold_or_prune(&it.object, in_use.contains(it.name()))),
            );
        }
        steps
    }
}

fn restore(kept: &Source) -> Step {
    let ObjectMeta { name, labels, annotations, owner_references, .. } =
        kept.object.metadata.clone();
    let metadata =
        ObjectMeta { name, labels, annotations, owner_references, ..ObjectMeta::default() };
    let event =
        Event::warning("RenderedConfigRestored", "It was deleted while in use, and is put back");
    Step::put(MachineConfig { metadata, spec: kept.object.spec.clone() }).with_event(event)
}

fn hold_or_prune(config: &MachineConfig, is_in_use: bool) -> Option<Step> {
    let (ours, mut finalizers): (Vec<_>, Vec<_>) =
        config.finalizers().iter().map(String::as_str).partition(|it| *it == names::IN_USE);
    let is_held = !ours.is_empty();
    let is_deleted = config.metadata.deletion_timestamp.is_some();
    finalizers.extend(is_in_use.then_some(names::IN_USE));
    let patch = json!({"metadata": {"finalizers": finalizers}});
    match (is_in_use, is_held, is_deleted) {
        (true, false, false) | (false, true, _) => {
            Some(Step::patch(Kind::Config, &config.metadata, patch))
        }
        (false, false, false) => Some(Step::new(Kind::Config, &config.metadata, Write::Delete)),
        _ => None,
    }
}
