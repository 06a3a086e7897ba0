//! A health check repairs no healthy Machine, and keeps to the `maxUnhealthy` of every check.
//!
//! No deletion can be made conditional on a Node. So each repair is judged by what was so from the
//! moment at which its round began until it landed, whatever the round has read. Every check of the
//! model selects every Machine.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use machine_api::{Machine, Phase, health_check::MachineHealthCheck};
use machine_plan::node::Node;

use super::{Promise, World, set_checks::Ticket, table::Object};

/// What was so between two changes. Machines are named by their UIDs.
pub(super) struct Sample {
    /// The sum of the revisions of Machines, Nodes and sets.
    revision: usize,
    replicas: i32,
    /// Being deleted, or Failed.
    out: Vec<String>,
    /// Those whose status names their Node.
    linked: Vec<String>,
    /// For each check in order of name, those whose Node has none of its conditions.
    sound: Vec<Vec<String>>,
    /// The Machine whose repair ended this state, if other rounds must know of that repair.
    repaired: Option<String>,
}

fn is_sound(node: &Node, check: &MachineHealthCheck) -> bool {
    check.spec.unhealthy_conditions.iter().all(|rule| {
        node.conditions.iter().all(|it| *it.type_ != rule.type_ || *it.status != rule.status)
    })
}

fn limit(check: &MachineHealthCheck) -> i32 {
    match check.spec.max_unhealthy {
        Some(IntOrString::Int(number)) => number,
        None => i32::MAX,
        Some(IntOrString::String(_)) => panic!("the model has no percentages"),
    }
}

impl World {
    fn uids_of(&self, test: impl Fn(&Machine) -> bool) -> Vec<String> {
        self.machines().filter(|it| test(it)).map(|it| it.uid().into()).collect()
    }

    fn has_sound_node(&self, machine: &Machine, check: &MachineHealthCheck) -> bool {
        let mut own = self.servers().filter(|server| server.tag.is_of(machine.uid()));
        own.any(|server| {
            self.nodes.hosts.iter().any(|it| it.server == server.id && is_sound(&it.node, check))
        })
    }

    /// After each step. Gives the place of the sample that holds now.
    pub(super) fn take_sample(&mut self) -> usize {
        let api = &self.api;
        let revision = api.machines.revision() + api.nodes.revision() + api.sets.revision();
        if self.has_checks() && self.samples.last().is_none_or(|last| last.revision != revision) {
            let sound = |check| self.uids_of(|machine| self.has_sound_node(machine, check));
            let sample = Sample {
                revision,
                replicas: self.replicas(),
                out: self.uids_of(|it| it.is_deleting() || it.is_in(Phase::Failed)),
                linked: self.uids_of(|it| it.node_ref().is_some()),
                sound: api.checks.all().map(|check| sound(check)).collect(),
                repaired: None,
            };
            self.samples.push(sample);
        }
        self.samples.len().saturating_sub(1)
    }

    /// Just before the repair lands.
    pub(super) fn check_repair(&mut self, machine: &Machine, ticket: &Ticket) {
        let last = self.take_sample();
        let uid = machine.uid().to_owned();
        let during = &self.samples[ticket.began..];
        // The lock orders the repairs of one process, as long as it waits for their replies.
        let is_ordered = !ticket.is_late && !self.has_overlapped;
        let repaired = during.iter().filter_map(|it| it.repaired.as_ref()).filter(|_| is_ordered);
        let out: BTreeSet<&String> = repaired.chain(&during[0].out).chain([&uid]).collect();
        let replicas = during.iter().map(|sample| sample.replicas).min().expect("a sample");

        for (index, check) in self.api.checks.all().enumerate() {
            let was_healthy = |sample: &Sample| {
                sample.sound[index].contains(&uid)
                    && sample.linked.contains(&uid)
                    && !sample.out.contains(&uid)
            };
            let is_needless = check.name() == ticket.name && during.iter().all(was_healthy);
            self.require(Promise::Repair, !is_needless, "a healthy Machine is repaired");

            let sound: BTreeSet<&String> = during.iter().flat_map(|it| &it.sound[index]).collect();
            let unhealthy = replicas - sound.difference(&out).count() as i32;
            self.require(
                Promise::Repair,
                unhealthy <= limit(check),
                "a repair passes maxUnhealthy",
            );
        }
        self.samples[last].repaired = is_ordered.then_some(uid);
    }

    pub fn has_checks(&self) -> bool {
        !self.api.checks.rows.is_empty()
    }

    /// Whether so many Machines have failed that some check holds every repair back.
    pub fn is_over_a_limit(&self) -> bool {
        let failed = self.machines().filter(|machine| machine.is_in(Phase::Failed)).count();
        self.api.checks.all().any(|check| failed as i32 > limit(check))
    }

    /// Every Machine is healthy, and each check's status says so.
    pub(super) fn check_repaired(&self) {
        for check in self.api.checks.all() {
            let require = |holds, otherwise| self.require(Promise::Settles, holds, otherwise);
            let is_healthy =
                |it: &Machine| it.is_in(Phase::Running) && self.has_sound_node(it, check);
            require(self.machines().all(|it| is_healthy(it)), "a Machine is not repaired");
            let counts = check.status.as_ref().map(|it| [it.expected_machines, it.current_healthy]);
            require(counts == Some([Some(self.replicas()); 2]), "a check's status is wrong");
        }
    }
}
