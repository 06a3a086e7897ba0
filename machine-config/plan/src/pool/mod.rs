//! Pools: whose a Node is, what it should have, and how far the rollout has come.

mod admission;
mod advance;
mod membership;
mod rollout;
mod status;
mod stuck;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kit_plan::{Parsed, Portion, time::after};
use machine_config_api::{MachineConfigPool, names};
use machine_disruption::LONGEST_REBOOT;
use serde::{Deserialize, Serialize};

pub(crate) use self::membership::Membership;
pub use self::{
    rollout::{Rollout, roll},
    status::{Obstacles, statuses},
};
use crate::{
    Cluster, change,
    cluster::name,
    node::Node,
    render::{self, Rendered},
};

pub const MASTER: &str = "master";
pub const WORKER: &str = "worker";

/// A pool, with its Nodes and the config that its MachineConfigs merge into.
pub struct Pool<'a> {
    pub object: &'a Parsed<MachineConfigPool>,
    pub members: Vec<&'a Node>,
    /// The Nodes that it selects as strongly as another pool does, each with that pool.
    contested: Vec<(&'a str, &'a str)>,
    /// By name, the members that cannot go to the target, and why.
    refusals: BTreeMap<&'a str, String>,
    pub rendered: Result<Rendered, String>,
    /// OpenShift configured it, and the administrator has not handed it over.
    pub is_inherited: bool,
}

/// The value of [`names::HALTED`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Halt {
    pub config: String,
    pub node: String,
    pub reason: String,
}

/// The halt of the pool's newest config.
pub fn halt(pool: &MachineConfigPool) -> Option<Halt> {
    let halt: Halt = kit_plan::meta::json_annotation(&pool.metadata, names::HALTED)?;
    (halt.config == pool.spec.configuration.name).then_some(halt)
}

/// The last config that all of the pool's Nodes had, or empty.
pub fn last_good(pool: &MachineConfigPool) -> &str {
    pool.status.as_ref().map_or("", |status| &status.configuration.name)
}

/// Renders each pool that is in focus, and finds its Nodes.
pub fn resolve(cluster: &Cluster) -> Vec<Pool<'_>> {
    let mut pools = Vec::from_iter(cluster.pools.iter().map(|object| {
        let rendered = match &cluster.focus {
            Some(focus) => focus.pools.get(name(&**object))?.clone(),
            None => render::render(cluster, object),
        };
        Some(Pool::new(cluster, object, rendered))
    }));
    let membership = Membership::new(cluster);
    for node in cluster.nodes_in_focus() {
        let rivals = membership.pools_of(cluster, node);
        for (place, rival) in rivals.iter().zip(rivals.iter().cycle().skip(1)) {
            match &mut pools[*place] {
                Some(pool) if place == rival => pool.members.push(node),
                Some(pool) => pool.contested.push((node.name(), name(&*cluster.pools[*rival]))),
                None => {}
            }
        }
    }
    let mut pools = Vec::from_iter(pools.into_iter().flatten());
    for pool in &mut pools {
        pool.refusals = pool.refusals_of_members(cluster);
        if let Some(why) = pool.refusal(cluster) {
            pool.rendered = Err(why);
        }
        crate::openshift::check_hand_over(cluster, pool);
        crate::generated::warn_of_gaps(cluster, pool);
    }
    pools
}

/// The Nodes whose daemons' requests are answered. Those of a pool that OpenShift still manages are left to it.
pub(crate) fn managed_nodes<'a>(cluster: &'a Cluster, pools: &[Pool<'a>]) -> Vec<&'a Node> {
    let inherited = pools.iter().filter(|pool| pool.is_inherited).flat_map(|pool| &pool.members);
    let inherited: BTreeSet<&str> = inherited.map(|node| node.name()).collect();
    cluster.nodes_in_focus().filter(|it| !inherited.contains(it.name())).collect()
}

impl<'a> Pool<'a> {
    fn new(
        cluster: &'a Cluster,
        object: &'a Parsed<MachineConfigPool>,
        rendered: Result<Rendered, String>,
    ) -> Self {
        let is_managed = crate::openshift::is_hand_over_asked(object);
        let newest = cluster.configs.get(&object.spec.configuration.name).map(AsRef::as_ref);
        let mut all =
            render::sources(cluster, object).unwrap_or_default().into_iter().chain(newest);
        let mut pool = Self {
            object,
            members: Vec::new(),
            contested: Vec::new(),
            refusals: BTreeMap::new(),
            rendered,
            is_inherited: !is_managed && all.any(|source| source.is_inherited()),
        };
        if let Err(error) = membership::node_selector(object).and(pool.max_unavailable()) {
            pool.rendered = Err(error);
        }
        pool
    }

    pub fn name(&self) -> &'a str {
        name(&**self.object)
    }

    /// The newest rendered config that was good, or empty.
    pub fn target(&self) -> &'a str {
        &self.object.spec.configuration.name
    }

    /// Whether it must be planned again even if neither it nor its Nodes change.
    pub(crate) fn is_unfinished(&self, cluster: &Cluster) -> bool {
        let target = self.target();
        let is_held = self.is_inherited || self.object.spec.paused || halt(self.object).is_some();
        let is_rolling =
            !is_held && !target.is_empty() && self.members.iter().any(|it| it.desired() != target);
        // Only a pass that plans the pool knows that this config is in use.
        let holds_a_render = self
            .rendered
            .as_ref()
            .is_ok_and(|it| it.name != target && cluster.configs.contains_key(&it.name));
        is_rolling || holds_a_render
    }

    pub fn max_unavailable(&self) -> Result<usize, String> {
        let Some(given) = &self.object.spec.max_unavailable else { return Ok(1) };
        Ok(Portion::read("spec.maxUnavailable", given)?.rounded_down(self.members.len()).max(1))
    }

    /// Why neither the pool's last config nor that of any of its Nodes could become the fresh render.
    fn refusal(&self, cluster: &Cluster) -> Option<String> {
        let rendered = self.rendered.as_ref().ok().filter(|it| it.name != self.target())?;
        let baseline = cluster.configs.get(self.target())?.intact()?;
        let currents = self.members.iter().filter(|node| !node.state().is_empty());
        let currents = BTreeSet::from_iter(currents.map(|node| node.current()));
        let mut had = Vec::from_iter(currents.into_iter().filter_map(|name| cluster.config(name)));
        had.push(baseline);
        let refusals = had.into_iter().map(|old| change::refusal(old, &rendered.config));
        let why = refusals.collect::<Option<Vec<_>>>()?.pop()?;
        let is_cause = |name: &&String| {
            let own = cluster.configs.get(*name).and_then(|it| it.intact());
            own.is_some_and(|own| {
                let mut with = baseline.clone();
                with.merge(own);
                change::refusal(baseline, &with).is_some()
            })
        };
        let cause =
            rendered.sources.iter().find(is_cause).map(|name| format!("MachineConfig {name}: "));
        Some(format!(
            "{}{why}. Undo that, or make a new pool for new Machines",
            cause.unwrap_or_default()
        ))
    }

    /// Why this Node cannot go to the target, as far as the controller knows what it has.
    pub fn refusal_of(&self, node: &Node) -> Option<&str> {
        self.refusals.get(node.name()).map(String::as_str)
    }

    fn refusals_of_members(&self, cluster: &Cluster) -> BTreeMap<&'a str, String> {
        let target = cluster.configs.get(self.target()).and_then(|it| it.intact());
        let refusal = |node: &Node| {
            let (current, target) = cluster.config(node.current()).zip(target)?;
            change::refusal(current, target)
                .or_else(|| crate::layout::refusal(node, current, target))
        };
        let mut known = BTreeMap::new();
        let mut refusals = BTreeMap::new();
        for &node in &self.members {
            if node.current() != self.target() && !node.state().is_empty() {
                let why =
                    known.entry((node.current(), node.set_up())).or_insert_with(|| refusal(node));
                refusals.extend(why.clone().map(|why| (node.name(), why)));
            }
        }
        refusals
    }

    /// Why the Node's update to the target has failed.
    fn failure(&self, node: &Node, now: Timestamp) -> Option<String> {
        if node.desired() != self.target() {
            return None;
        }
        let reported_error = node.reported_error().filter(|_| node.current() != self.target());
        let is_lost =
            lost_at(node).is_some_and(|at| at <= now) && node.is_drained_for(self.target());
        let minutes = LONGEST_REBOOT.as_secs() / 60;
        reported_error
            .map(Into::into)
            .or(is_lost.then(|| format!("it has not been Ready for {minutes} minutes")))
    }
}

/// When a Node that was drained and is not Ready has been away too long.
fn lost_at(node: &Node) -> Option<Timestamp> {
    let away_since = node.drained_at().filter(|_| !node.is_ready)?;
    Some(after(node.since.map_or(away_since, |since| since.max(away_since)), LONGEST_REBOOT))
}
