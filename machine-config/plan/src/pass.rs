//! One pass of the controller: the order of its work, and when the next pass is due.
//!
//! ```text
//! generate ─> render ─> retain ─> roll out ─> drain ─> statuses ─> rest
//! ```
//!
//! A pass ends after the first phase that changes an object, so no phase plans from objects that an
//! earlier one has outdated. A write that is refused changes nothing, and holds up only its own object.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use jiff::Timestamp;
use kit_plan::Failure;

use crate::{
    Cluster, Kind, Step,
    drain::{self, Need, Outcome},
    gates::ClaimWrite,
    generated,
    node::Node,
    pool::{self, Obstacles, Pool, Rollout},
    render,
    retention::Retention,
    tracker::Due,
};

/// The pull secret is not watched, and time alone can make a reboot overdue or open a window.
const AT_REST: Duration = Duration::from_secs(10);
/// Pods and PodDisruptionBudgets are not watched either.
const WHILE_DRAINING: Duration = Duration::from_secs(1);
const AFTER_A_REFUSAL: Duration = Duration::from_secs(2);

/// What the controller does next.
pub enum Next<'a> {
    /// Make the write, and call [`Pass::changed`] or [`Pass::refused`].
    Write(Box<Step>),
    /// Read these Nodes' pods, for [`Cluster::pods`], and begin another pass.
    ReadPods(BTreeSet<String>),
    /// Store the claims, and call [`Pass::claimed`].
    Claim(Box<ClaimWrite>),
    /// Carry out [`Need::Evictions`], and call [`Pass::drain_reached`].
    Evict(&'a Node),
    /// Begin another pass, after listing every kind from the API server.
    Relist,
    /// Begin another pass.
    Again,
    /// Begin another pass on the next change, or after this long.
    Rest(Duration),
}

enum Phase {
    Writes(Vec<Step>),
    Rollout(Rollout),
    Drains,
    Statuses,
}

pub struct Pass<'a> {
    cluster: &'a Cluster,
    pools: Vec<Pool<'a>>,
    now: Timestamp,
    /// The phases that have not begun.
    phases: VecDeque<Phase>,
    /// What is left of the present phase.
    queue: VecDeque<Next<'a>>,
    obstacles: Obstacles,
    has_changed: bool,
}

impl<'a> Pass<'a> {
    /// `cluster` must show every write of the earlier passes, or a rollout could exceed `maxUnavailable`.
    pub fn new(cluster: &'a Cluster, retention: &mut Retention, now: Timestamp) -> Self {
        let pools = pool::resolve(cluster);
        let mut rollout = pool::roll(cluster, &pools, now);
        let obstacles = Obstacles {
            rollouts: std::mem::take(&mut rollout.waits),
            blocked: std::mem::take(&mut rollout.blocked),
            ..Obstacles::default()
        };
        let phases = VecDeque::from([
            Phase::Writes(generated::steps(cluster, &pools)),
            Phase::Writes(pools.iter().filter_map(|pool| render::step(cluster, pool)).collect()),
            Phase::Writes(retention.steps(cluster, &pools)),
            Phase::Rollout(rollout),
            Phase::Drains,
            Phase::Statuses,
        ]);
        Self { cluster, pools, now, phases, queue: VecDeque::new(), obstacles, has_changed: false }
    }

    pub fn advance(&mut self) -> Next<'a> {
        loop {
            match self.queue.pop_front() {
                Some(Next::Write(step)) if self.needs_fresh_read(&step) => return Next::Relist,
                Some(next) => return next,
                None if self.has_changed => return Next::Again,
                None => {}
            }
            let steps = match self.phases.pop_front() {
                Some(Phase::Writes(steps)) => steps,
                Some(Phase::Rollout(it)) if !it.unread_pods.is_empty() => {
                    return Next::ReadPods(it.unread_pods);
                }
                Some(Phase::Rollout(it)) if it.needs_fresh_read && !self.cluster.is_fresh => {
                    return Next::Relist;
                }
                Some(Phase::Rollout(it)) => {
                    self.queue.extend(it.claims.into_iter().map(|claim| Next::Claim(claim.into())));
                    it.steps
                }
                Some(Phase::Drains) => {
                    self.queue_drains();
                    continue;
                }
                Some(Phase::Statuses) => {
                    pool::statuses(self.cluster, &self.pools, &self.obstacles, self.now)
                }
                None if !self.obstacles.refusals.is_empty() => return Next::Rest(AFTER_A_REFUSAL),
                None if !self.obstacles.drains.is_empty() => return Next::Rest(WHILE_DRAINING),
                None => return Next::Rest(AT_REST),
            };
            self.queue.extend(steps.into_iter().map(|step| Next::Write(step.into())));
        }
    }

    /// The write was made, or found that someone else had changed its object.
    pub fn changed(&mut self) {
        self.has_changed = true;
    }

    /// If the claims were not stored, their Nodes are left alone.
    pub fn claimed(&mut self, write: &ClaimWrite, outcome: Result<(), Failure>) {
        let Err(failure) = outcome else { return };
        let is_claimed =
            |step: &Step| step.kind == Kind::Node && write.nodes.iter().any(|it| it == step.name());
        self.queue.retain(|next| !matches!(next, Next::Write(step) if is_claimed(step)));
        let Some(why) = failure.refusal() else { return self.changed() };
        for node in &write.nodes {
            let why = format!("no place can be claimed for its drain: {why}");
            self.obstacles.refusals.insert((Kind::Node, node.clone()), why);
        }
    }

    pub fn refused(&mut self, step: &Step, why: String) {
        self.obstacles.refusals.insert((step.kind, step.name().into()), why);
    }

    pub fn drain_reached(&mut self, node: &Node, outcome: Outcome) {
        match outcome {
            Outcome::Write(step) => self.queue.push_back(Next::Write(step)),
            Outcome::Wait(wait) => _ = self.obstacles.drains.insert(node.name().into(), wait),
        }
    }

    /// After [`Next::Rest`], what may need another pass even if no object of its own changes: it waits for the time,
    /// for pods, for the gate or for other pools' Nodes. `None` stands for all that this pass planned.
    pub fn unfinished(&self) -> Option<Due> {
        let cluster = self.cluster;
        let has_work = |node: &&Node| {
            node.is_updating() || node.is_drain_step_due() || cluster.pods.contains_key(node.name())
        };
        let pools = self.pools.iter().filter(|pool| pool.is_unfinished(cluster));
        self.obstacles.refusals.is_empty().then(|| Due {
            pools: pools.map(|pool| pool.name().into()).collect(),
            nodes: cluster.nodes_in_focus().filter(has_work).map(|it| it.name().into()).collect(),
        })
    }

    /// A watch that has stalled could hide that another control-plane Node is down. Taking a second one
    /// out would then cost etcd its quorum.
    fn needs_fresh_read(&self, step: &Step) -> bool {
        !self.cluster.is_fresh
            && step.kind == Kind::Node
            && self.cluster.node(step.name()).is_some_and(|it| self.cluster.is_control_plane(it))
    }

    fn queue_drains(&mut self) {
        for node in pool::managed_nodes(self.cluster, &self.pools) {
            match drain::need(self.cluster, node) {
                Some(Need::Known(outcome)) => self.drain_reached(node, outcome),
                Some(Need::Evictions) => self.queue.push_back(Next::Evict(node)),
                Some(Need::Admission) | None => {}
            }
        }
    }
}
