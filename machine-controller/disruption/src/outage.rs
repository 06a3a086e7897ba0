//! The one definition of "out of service".

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use machine_api::{
    Machine, Phase, fence,
    health_check::HEALTH_CHECK_SUCCEEDED,
    names::{self, config},
};

/// How long a Node that was drained for a new configuration may take to be Ready again.
pub const LONGEST_REBOOT: Duration = Duration::from_mins(15);

/// Why a Machine or a Node is out of service. It converts to one word, and displays as a predicate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, derive_more::Display)]
pub enum Outage {
    #[display("is being deleted")]
    Deleting,
    /// It is being fenced, or has been left to a remediator.
    #[display("is being repaired or removed")]
    Repairing,
    /// Its Node is cordoned or away, for a machine config.
    #[display("is being drained or rebooted for a machine config")]
    Rebooting,
    #[display("is not Ready")]
    NotReady,
    /// It has failed, a health check finds it due for repair, or its cloud is taking it away.
    #[display("is unhealthy")]
    Unhealthy,
    #[display("is cordoned")]
    Cordoned,
    /// Its Node has been told to take a machine config, and still serves.
    #[display("is being given a machine config")]
    Updating,
    /// Its set has been scaled down, and has yet to delete it.
    #[display("is about to be deleted")]
    ScaledDown,
    /// Planned work has claimed a place for it, and has yet to act.
    #[display("is about to be taken out")]
    Claimed,
    /// It has no Node yet, or that has not been Ready for `minReadySeconds`.
    #[display("is not available yet")]
    Starting,
}

impl Outage {
    /// Whether the Node has stopped serving, so that taking it out loses nothing more.
    pub fn is_down(self) -> bool {
        !matches!(self, Self::Updating | Self::ScaledDown | Self::Claimed | Self::Starting)
    }
}

/// What decides whether a Node is in service.
#[derive(Clone, Copy, Debug)]
pub struct NodeFacts {
    pub is_ready: bool,
    pub is_cordoned: bool,
    pub is_deleting: bool,
    /// It has the condition `Terminating`: its cloud has given notice.
    pub is_terminating: bool,
    /// See [`is_updating`].
    pub is_updating: bool,
}

/// Why a Machine and its Node are out of service, as far as the two show it. Either may be missing.
pub fn outage(machine: Option<&Machine>, node: Option<NodeFacts>) -> Option<Outage> {
    let of_machine = |test: fn(&Machine) -> bool| machine.is_some_and(test);
    if of_machine(Machine::is_deleting) || node.is_some_and(|node| node.is_deleting) {
        return Some(Outage::Deleting);
    }
    if of_machine(|machine| is_in_repair(&machine.metadata)) {
        return Some(Outage::Repairing);
    }
    let Some(node) = node else {
        let had_node = of_machine(|machine| machine.node_ref().is_some());
        return Some(if had_node { Outage::NotReady } else { Outage::Starting });
    };
    match () {
        () if node.is_updating && node.is_cordoned => Some(Outage::Rebooting),
        () if !node.is_ready => Some(Outage::NotReady),
        () if node.is_terminating || of_machine(is_unhealthy) => Some(Outage::Unhealthy),
        () if node.is_cordoned => Some(Outage::Cordoned),
        () if node.is_updating => Some(Outage::Updating),
        () => None,
    }
}

fn is_unhealthy(machine: &Machine) -> bool {
    machine.is_in(Phase::Failed)
        || machine.condition(HEALTH_CHECK_SUCCEEDED).is_some_and(|it| it.status == "False")
}

/// Whether a Machine is being deleted or repaired, by whomever.
pub fn is_in_repair(machine: &ObjectMeta) -> bool {
    let marks = [fence::ANNOTATION, names::REMEDIATION_REQUEST, names::EXTERNAL_REMEDIATION];
    let has = |key: &&str| machine.annotations.as_ref().is_some_and(|all| all.contains_key(*key));
    machine.deletion_timestamp.is_some() || marks.iter().any(has)
}

/// Whether a Node with these annotations is on its way to a machine config, ours or OpenShift's.
pub fn is_updating<'a>(annotation: impl Fn(&str) -> Option<&'a String>) -> bool {
    let value = |key| annotation(key).map_or("", String::as_str);
    !["", value(config::CURRENT)].contains(&value(config::DESIRED))
        || value(config::STATE) == config::WORKING
        || value(config::DESIRED_DRAIN).starts_with("drain-")
        || value(names::REBOOTING).parse::<jiff::Timestamp>().is_ok()
}
