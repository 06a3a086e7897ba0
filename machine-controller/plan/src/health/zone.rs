//! Telling a zone that has been cut off from Machines that have died.
//!
//! When most of a zone's Nodes go silent together while their instances run, the fault is in the
//! network or the control plane. Their workloads are likely well, and new Machines would not join.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use actuator_api::labels;
use jiff::Timestamp;
use machine_api::{Machine, Phase, fence};

use super::{Observed, ailment::node_of, hold::Hold};
use crate::{
    conditions::WAITING,
    node::{Health, Node},
    time::after,
};

/// One silent Node says nothing about its zone.
const FEWEST: usize = 2;
/// Nodes come back one by one, and the last are long overdue. So the first count as silent this much longer.
const STRAGGLERS: Duration = Duration::from_secs(120);

/// A region and a zone. Machines that name neither are in one zone together.
type Place = (String, String);

/// Every Machine of the namespace that has a Node, whichever check selects it.
pub(super) struct Zones<'a>(BTreeMap<Place, Vec<(&'a Machine, Arc<Node>)>>);

fn place(machine: &Machine, node: &Node) -> Place {
    let label = |own, nodes: &str| {
        machine.label(own).or(node.labels.get(nodes).map(String::as_str)).unwrap_or_default().into()
    };
    (
        label(labels::REGION, "topology.kubernetes.io/region"),
        label(labels::ZONE, "topology.kubernetes.io/zone"),
    )
}

/// Whether the Node is silent with no cause that its cloud tells of. A cloud that does not answer
/// tells of none.
fn is_silent(machine: &Machine, node: &Node) -> bool {
    let waits_for = machine.condition(WAITING).map(|waiting| waiting.reason.as_str());
    node.health == Health::Unreachable
        && !machine.is_in(Phase::Failed)
        && !matches!(waits_for, Some("InstanceStopped" | "InstanceFailed"))
        && machine.annotation(fence::ANNOTATION).is_none()
}

impl<'a> Zones<'a> {
    pub fn survey(seen: Observed<'a>) -> Self {
        let mut zones = BTreeMap::<_, Vec<_>>::new();
        for machine in seen.machines.iter().filter(|machine| !machine.is_deleting()) {
            if let Ok(Some(node)) = node_of(machine, seen) {
                zones.entry(place(machine, &node)).or_default().push((&**machine, node));
            }
        }
        Self(zones)
    }

    /// Why the Machine's silence is no ground for a repair, if it is not.
    pub fn hold(&self, machine: &Machine, node: &Node, now: Timestamp) -> Option<Hold> {
        let place = is_silent(machine, node).then(|| place(machine, node))?;
        let all = self.0.get(&place)?;
        let silent = all.iter().filter(|(machine, node)| is_silent(machine, node)).count();
        let is_most = |count: usize| count >= FEWEST && 2 * count > all.len();
        if is_most(silent) {
            return Some(Hold::ZoneSilent { zone: place.1, silent, of: all.len() });
        }

        let began = node.conditions.iter().find(|c| &*c.type_ == "Ready")?.since?;
        let returned = all.iter().filter_map(|(_, other)| match other.health {
            Health::Ready { since } if other.created < Some(began) && began < since => {
                Some(after(since, STRAGGLERS))
            }
            _ => None,
        });
        let mut ends: Vec<Timestamp> = returned.filter(|end| now < *end).collect();
        ends.sort_by(|a, b| b.cmp(a));
        let (_, until) = ends.into_iter().enumerate().find(|(i, _)| is_most(silent + i + 1))?;
        Some(Hold::ZoneReturning { zone: place.1, until })
    }
}
