//! Which of a pool's Nodes start their update next, within the pool's limit and the gate's.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kit_plan::{Why, text::some_of};
use machine_config_api::names;
use machine_disruption::{CONTROL_PLANE, Hold, Outage, Shortfall, has_control_plane_role};

use super::{
    Membership, Pool, WORKER,
    admission::{Denial, MOST_PASSED_OVER, OnRefusal},
    rollout::{Rollout, set_desired},
    stuck::{MadeWay, is_stuck},
};
use crate::{
    Cluster,
    change::Disruption,
    cluster::name,
    forecast::Obstacle,
    gates::Gates,
    node::{Node, WORKING},
};

/// What all pools share in one pass.
pub(super) struct Advance<'a> {
    pub cluster: &'a Cluster,
    pub gates: Gates<'a>,
    pub now: Timestamp,
    control_plane_out: Vec<&'a Node>,
    /// The Nodes that this pass gives a config.
    started: BTreeSet<&'a str>,
    /// Whether going from one config to another needs a drain.
    drains: BTreeMap<(&'a str, &'a str), bool>,
}

/// What counts against a pool's `maxUnavailable`.
struct Unavailable<'a> {
    most: usize,
    nodes: Vec<&'a Node>,
    /// The owners of Machines that are about to join the pool in place of others, and how many each lacks.
    lacking: Vec<(String, usize)>,
}

/// Why the pool's limit or the control plane keeps a Node from going.
enum NoRoom {
    InRepair,
    MaxUnavailable,
    MissingMember(Why),
    ControlPlaneBusy,
}

/// What keeps a pool's Nodes from starting.
#[derive(Default)]
struct Waits<'a> {
    /// The first lack of room that is not normal.
    no_room: Option<Why>,
    holds: BTreeSet<Hold>,
    /// The Nodes that lack only room in the pool, or a place in a budget.
    queued: Vec<&'a Node>,
    obstacles: Vec<(Obstacle, &'a Node)>,
    /// The Nodes that have no daemon.
    silent: Vec<&'a str>,
}

impl Waits<'_> {
    /// `is_busy` says that one of the pool's Nodes is updating, so that it is normal for the others to wait.
    fn explain(self, is_busy: bool) -> Option<Why> {
        let hold = self.holds.into_iter().find(|hold| !(is_busy && hold.is_for_a_place()));
        // Making room would not help a pool that its budgets hold back as a whole.
        let is_shut_out = hold
            .as_ref()
            .is_some_and(|it| !it.is_for_a_place() && !matches!(it, Hold::Protected { .. }));
        let obstacles = self.obstacles.iter().filter(|_| !is_busy);
        let obstacle =
            obstacles.min_by_key(|(obstacle, _)| obstacle).map(|(it, node)| it.why(node));
        let nodes = some_of(&self.silent, ", ");
        let no_daemon =
            format!("No machine-config-daemon has reported from {nodes}. Look at its pod there");
        (self.no_room.or(obstacle).filter(|_| !is_shut_out))
            .or(hold.map(|hold| Why::new(hold.reason(), hold.to_string())))
            .or((!self.silent.is_empty()).then(|| Why::new("NoDaemon", no_daemon)))
    }
}

impl<'a> Advance<'a> {
    pub fn new(cluster: &'a Cluster, gates: Gates<'a>, now: Timestamp) -> Self {
        let mut advance = Self {
            cluster,
            gates,
            now,
            control_plane_out: Vec::new(),
            started: BTreeSet::new(),
            drains: BTreeMap::new(),
        };
        advance.control_plane_out =
            cluster.control_plane_nodes().filter(|node| advance.is_out(node)).collect();
        advance
    }

    fn is_out(&self, node: &Node) -> bool {
        self.cluster.is_unavailable(node) || self.gates.outage(node).is_some()
    }

    pub fn is_updating(&self, node: &Node) -> bool {
        node.is_updating() || self.started.contains(node.name())
    }

    /// Adds the pool's steps, and says why no further Node starts.
    pub fn pool(&mut self, pool: &Pool<'a>, rollout: &mut Rollout) -> Option<Why> {
        let cluster = self.cluster;
        let target = pool.target();
        let is_paused = pool.object.spec.paused;
        let mut behind: Vec<&Node> =
            pool.members.iter().copied().filter(|it| it.desired() != target).collect();
        // Updating one that is out of service already costs nothing.
        behind.sort_by_cached_key(|node| !self.is_out(node));
        let mut out = self.unavailable(pool)?;

        let mut waits = Waits::default();
        // The Nodes that have made way for others.
        let mut last = Vec::new();
        for &node in &behind {
            let may_go = !is_paused && pool.refusal_of(node).is_none();
            if node.desired() != node.current() {
                let next = self.turn(node, may_go.then_some(target));
                rollout.steps.extend(next.map(|config| set_desired(node, config)));
            } else if node.state().is_empty() {
                waits.silent.push(node.name());
            } else if may_go && node.state() != WORKING {
                let on_refusal = match MadeWay::of(node, pool) {
                    Some(made_way) if !made_way.foreseen => {
                        last.push(node);
                        continue;
                    }
                    None if waits.obstacles.len() >= MOST_PASSED_OVER => OnRefusal::Try,
                    _ => OnRefusal::PassOver,
                };
                self.start(node, target, on_refusal, &mut out, &mut waits, rollout);
            }
        }
        if is_paused {
            return Some(Why::new("Paused", "The pool is paused. Set spec.paused to false"));
        }
        let is_stuck = |node: &&Node| is_stuck(cluster, node, self.now);
        let stuck = Vec::from_iter(pool.members.iter().copied().filter(is_stuck));
        if !stuck.is_empty() {
            let waiting = self.with_room_but_for(&stuck, &out, &waits);
            self.make_way(pool, &stuck, &waiting, rollout);
        }
        // A drain that a PodDisruptionBudget may hold up gets only a place that no other Node can use.
        for (_, node) in Vec::from_iter(waits.obstacles.extract_if(.., |(it, _)| it.is_refusal())) {
            match MadeWay::of(node, pool) {
                Some(_) => last.push(node),
                None => self.start(node, target, OnRefusal::Try, &mut out, &mut waits, rollout),
            }
        }
        // Even with a place to spare, a new cordon could hold up those for which the Node made way.
        let is_ahead = |node: &&Node| self.is_updating(node) && MadeWay::of(node, pool).is_none();
        let are_others_ahead = !waits.queued.is_empty() || pool.members.iter().any(is_ahead);
        last.retain(|node| !are_others_ahead || self.is_out(node));
        for node in last {
            self.start(node, target, OnRefusal::Try, &mut out, &mut waits, rollout);
        }
        self.read_ahead(&behind, rollout);
        waits.explain(out.nodes.iter().any(|node| node.is_updating()))
    }

    /// The waiting Nodes that would have room if the `stuck` ones were back in service.
    fn with_room_but_for(
        &self,
        stuck: &[&Node],
        out: &Unavailable<'a>,
        waits: &Waits<'a>,
    ) -> Vec<&'a Node> {
        let rest = |all: &[&'a Node]| -> Vec<_> {
            all.iter()
                .copied()
                .filter(|node| stuck.iter().all(|it| it.name() != node.name()))
                .collect()
        };
        let out = Unavailable { nodes: rest(&out.nodes), lacking: out.lacking.clone(), ..*out };
        let control_plane_out = rest(&self.control_plane_out);
        let waiting = waits.queued.iter().chain(waits.obstacles.iter().map(|(_, node)| node));
        waiting
            .copied()
            .filter(|it| self.require_room(it, &out, &control_plane_out).is_ok())
            .collect()
    }

    /// The config to give a Node that is on its way to one that is no longer wanted, if any. `target` is the
    /// pool's, if the Node may have that. One that still serves goes back, to pass the gate like any other.
    fn turn(&mut self, node: &'a Node, target: Option<&'a str>) -> Option<&'a str> {
        let has_failed = node.reported_error().is_some();
        let Some(target) = target else { return has_failed.then(|| node.current()) };
        if node.has_begun() || self.is_booting(node) || !self.needs_drain(node, target) {
            Some(target)
        } else if has_failed || node.is_yet_to_begin() {
            Some(node.current())
        } else {
            // Its daemon is applying a change that needs no drain, or else waits for a config that it cannot use.
            self.needs_drain(node, node.desired()).then_some(target)
        }
    }

    /// Gives the Node its config, or notes what it waits for.
    fn start(
        &mut self,
        node: &'a Node,
        target: &'a str,
        on_refusal: OnRefusal,
        out: &mut Unavailable<'a>,
        waits: &mut Waits<'a>,
        rollout: &mut Rollout,
    ) {
        if let Err(no_room) = self.require_room(node, out, &self.control_plane_out) {
            waits.no_room = waits.no_room.take().or_else(|| self.explain(no_room, node, out));
            return waits.queued.extend((!self.cluster.is_in_repair(node)).then_some(node));
        }
        // A change that needs no drain takes no Node out, and so is held by nothing.
        let drains = self.needs_drain(node, target);
        match if drains { self.pass_gate(node, on_refusal, rollout) } else { Ok(()) } {
            Err(Denial::Gate(hold)) => {
                waits.queued.extend(hold.is_for_a_place().then_some(node));
                waits.holds.insert(hold);
            }
            Err(Denial::Pods(obstacle)) => waits.obstacles.push((obstacle, node)),
            Ok(()) => {
                rollout.steps.push(set_desired(node, target));
                self.started.insert(node.name());
                if !self.is_out(node) || self.gates.outage(node) == Some(Outage::Claimed) {
                    add(&mut out.nodes, node);
                    if self.cluster.is_control_plane(node) {
                        add(&mut self.control_plane_out, node);
                    }
                }
            }
        }
    }

    fn unavailable(&self, pool: &Pool<'a>) -> Option<Unavailable<'a>> {
        let lacking = self.gates.shortfalls().filter(|it| self.joins(it, pool));
        let mut nodes =
            Vec::from_iter(pool.members.iter().copied().filter(|node| self.is_out(node)));
        // For each waiting Node, `blocked_by` looks for one that is just updating. So those come first.
        nodes.sort_by_cached_key(|node| self.abnormal_outage(node).is_some());
        Some(Unavailable {
            most: pool.max_unavailable().ok()?,
            nodes,
            lacking: lacking.map(|it| (it.title.into(), it.count)).collect(),
        })
    }

    /// Whether the Machines that an owner lacks will be the pool's. If it has no Node to tell by, its
    /// template's labels decide, and failing those they are taken for workers.
    fn joins(&self, shortfall: &Shortfall<'_>, pool: &Pool<'_>) -> bool {
        if !shortfall.nodes.is_empty() {
            let is_member =
                |name: &&str| pool.members.binary_search_by(|it| it.name().cmp(name)).is_ok();
            return shortfall.nodes.iter().any(is_member);
        }
        let template = shortfall.template;
        let mut labels = template.spec.metadata.labels.clone();
        let is_control_plane = has_control_plane_role(&template.metadata.labels, &template.spec);
        if is_control_plane {
            labels.extend(CONTROL_PLANE.map(|key| (key.into(), String::new())));
        }
        match Membership::new(self.cluster).strongest(&labels).last() {
            Some(chosen) => name(&*self.cluster.pools[*chosen]) == pool.name(),
            None => pool.name() == WORKER && !is_control_plane,
        }
    }

    /// Passes if the pool's limit and the control plane let the Node go.
    fn require_room(
        &self,
        node: &'a Node,
        out: &Unavailable<'a>,
        control_plane_out: &[&'a Node],
    ) -> Result<(), NoRoom> {
        let is_it = |other: &&Node| other.name() == node.name();
        let taken = out.nodes.len() + out.lacking.iter().map(|(_, count)| count).sum::<usize>();
        // A Node that is out already has one of the places.
        let is_full = taken > out.most || (taken == out.most && !out.nodes.iter().any(is_it));
        if self.cluster.is_in_repair(node) || self.gates.outage(node) == Some(Outage::ScaledDown) {
            Err(NoRoom::InRepair)
        } else if is_full {
            Err(NoRoom::MaxUnavailable)
        } else if let Some(missing) = crate::drain::missing_member(self.cluster, node) {
            Err(NoRoom::MissingMember(missing))
        } else if self.cluster.needs_quorum(node) && !control_plane_out.iter().all(is_it) {
            Err(NoRoom::ControlPlaneBusy)
        } else {
            Ok(())
        }
    }

    /// `None` for a wait that is normal.
    fn explain(&self, no_room: NoRoom, node: &'a Node, out: &Unavailable<'a>) -> Option<Why> {
        let is_other = |other: &&Node| other.name() != node.name();
        let (reason, stuck, way_out) = match no_room {
            NoRoom::MissingMember(why) => return Some(why),
            NoRoom::InRepair => (
                "NodeInRepair",
                self.blocked_by([node].into_iter())?,
                "It is updated once it is back".into(),
            ),
            NoRoom::MaxUnavailable => {
                let mut stuck = self.blocked_by(out.nodes.iter().copied().filter(is_other))?;
                stuck.extend(
                    out.lacking.iter().map(|(owner, _)| format!("{owner} waits for a new Machine")),
                );
                let most = out.most;
                let way_out = format!(
                    "spec.maxUnavailable allows {most}. Bring Nodes back, delete them, or raise it"
                );
                ("MaxUnavailable", stuck, way_out)
            }
            NoRoom::ControlPlaneBusy => {
                let others = self.control_plane_out.iter().copied().filter(is_other);
                let way_out =
                    "The control plane is updated one Node at a time, with all others in service";
                ("ControlPlaneBusy", self.blocked_by(others)?, way_out.into())
            }
        };
        Some(Why::new(reason, format!("{}. {way_out}", some_of(stuck, ", "))))
    }

    /// Why each of these Nodes is out, unless one of them is just updating, which is normal in a rollout.
    fn blocked_by(&self, nodes: impl Iterator<Item = &'a Node>) -> Option<Vec<String>> {
        nodes.map(|it| Some(format!("Node {} {}", it.name(), self.abnormal_outage(it)?))).collect()
    }

    fn abnormal_outage(&self, node: &Node) -> Option<Outage> {
        if node.is_updating() && !self.cluster.is_in_repair(node) {
            return None;
        }
        self.cluster.outage(node).or(self.gates.outage(node))
    }

    /// Where pods hold many Nodes up, more are read at a time, or finding a free one would take a pass each.
    fn read_ahead(&self, behind: &[&Node], rollout: &mut Rollout) {
        let known = &self.cluster.pods;
        let is_searching = rollout.unread_pods.iter().any(|name| !known.contains_key(name));
        let more = known.values().filter(|pods| is_searching && !pods.is_empty()).count();
        let unread = behind.iter().map(|it| it.name()).filter(|name| !known.contains_key(*name));
        rollout.unread_pods.extend(unread.take(more).map(Into::into));
    }

    /// A config that is gone or unreadable is taken to differ in everything.
    pub fn needs_drain(&mut self, node: &'a Node, to: &'a str) -> bool {
        let (cluster, from) = (self.cluster, node.current());
        let is_foreseen = *self.drains.entry((from, to)).or_insert_with(|| {
            let both = cluster.config(from).zip(cluster.config(to));
            both.is_none_or(|(from, to)| Disruption::between(from, to, &cluster.policy).drain)
        });
        is_foreseen || node.annotation(names::NEEDS_DRAIN) == to
    }
}

fn add<'a>(all: &mut Vec<&'a Node>, node: &'a Node) {
    all.extend(all.iter().all(|it| it.name() != node.name()).then_some(node));
}
