//! Drains that do not end. Such a Node gives its place to another, and then goes last.

use jiff::Timestamp;
use kit_plan::meta::json_annotation;
use machine_config_api::names;
use serde::{Deserialize, Serialize};

use super::{
    Pool,
    admission::{MOST_PASSED_OVER, age},
    advance::Advance,
    rollout::Rollout,
};
use crate::{
    Cluster,
    drain::{self, PATIENCE},
    forecast::{self, Obstacle},
    node::Node,
    pods::Age,
};

/// The value of [`names::MADE_WAY`].
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct MadeWay {
    config: String,
    /// A PodDisruptionBudget held the drain up, so the controller can see when that is over.
    pub foreseen: bool,
}

impl MadeWay {
    /// Each new config gives the Node a new try.
    pub fn of(node: &Node, pool: &Pool<'_>) -> Option<Self> {
        let made_way: Self = json_annotation(&node.metadata, names::MADE_WAY)?;
        (made_way.config == pool.target()).then_some(made_way)
    }
}

pub(super) fn overdue() -> String {
    format!("its drain has not ended within {} minutes", PATIENCE.as_secs() / 60)
}

/// Whether the Node's drain is overdue, and giving that up would put the Node back in service.
pub(super) fn is_stuck(cluster: &Cluster, node: &Node, now: Timestamp) -> bool {
    let is_sound = node.is_ready && !node.is_terminating && !cluster.is_in_repair(node);
    is_sound && node.has_our_cordon() && node.drained_at().is_none() && drain::is_overdue(node, now)
}

impl<'a> Advance<'a> {
    /// Uncordons one of the `stuck` Nodes, if that could help another of them, or one that is `waiting`.
    pub fn make_way(
        &mut self,
        pool: &Pool<'a>,
        stuck: &[&'a Node],
        waiting: &[&'a Node],
        rollout: &mut Rollout,
    ) {
        let cluster = self.cluster;
        for &node in stuck {
            if rollout.writes(node) || (waiting.is_empty() && stuck.len() == 1) {
                continue;
            }
            let mut obstacle = |of: &Node| {
                if age(cluster, of).is_none_or(|age| age == Age::Old) {
                    rollout.unread_pods.insert(of.name().into());
                }
                forecast::obstacle(cluster, of, |it| it.is_updating() && it.name() != node.name())
            };
            let own = obstacle(node);
            // The pod that another Node's budget lacks may be Pending because of this Node's cordon. That is
            // not so if this Node waits for the same budget, and is supposed only once for each Node.
            let may_clear = |other: &Node, theirs: &Obstacle| {
                let budget = theirs.budget_lacking_pods();
                budget.is_some()
                    && budget != own.as_ref().and_then(Obstacle::budget_lacking_pods)
                    && MadeWay::of(other, pool).is_none()
            };
            let could_go = |&other: &&'a Node| {
                !self.needs_drain(other, pool.target())
                    || (self.gates.check(other).err().is_none_or(|hold| hold.is_for_a_place())
                        && obstacle(other).is_none_or(|it| may_clear(other, &it)))
            };
            if waiting.iter().take(MOST_PASSED_OVER).any(could_go)
                || stuck.iter().any(|other| obstacle(other).is_some_and(|it| may_clear(other, &it)))
            {
                let made_way = MadeWay { config: pool.target().into(), foreseen: own.is_some() };
                let why = own.map_or_else(overdue, |it| it.to_string());
                return rollout.steps.push(self.give_back(node, &why, Some(&made_way)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_annotations_open_whole() {
        stored::opens_whole::<super::MadeWay>("node that made way");
    }
}
