//! Writes on their way to the API server, as `controller-kit/runtime/src/writes.rs` makes them.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use machine_api::{
    Machine, MachineSet, deployment::MachineDeployment, health_check::MachineHealthCheck,
    ipam::Claim, names,
};
use machine_plan::{node::Node, round::Failure};
use serde_json::{Value, json};

use super::{
    Promise, Safeguard, World, cache::Cache, round_worker::Kind, secs, set_checks::Ticket,
    table::Object,
};

/// The longest that a write may land after it was sent, in seconds.
const LATEST: u64 = 20;

pub(super) enum Write {
    Machine(Arc<Machine>, Value),
    CreateMachine(Arc<Machine>, Ticket),
    /// On condition of its UID.
    ScaleDown(Arc<Machine>, Ticket),
    /// A deletion on condition of its version.
    Replace(Arc<Machine>, Ticket),
    CreateSet(Arc<MachineSet>),
    /// A write of its status belongs to no round.
    Set(Arc<MachineSet>, Value, Option<Ticket>),
    /// On condition of its version.
    DeleteSet(Arc<MachineSet>),
    Deployment(Arc<MachineDeployment>, Value),
    Check(Arc<MachineHealthCheck>, Value),
    Node(Arc<Node>, Value),
    DeleteNode(Arc<Node>),
    CreateClaim(Arc<Claim>),
    Claim(Arc<Claim>, Value),
    DeleteClaim(Arc<Claim>),
}

impl Write {
    /// Whether it changes how many Machines a set has, or should have.
    pub fn resizes(&self) -> bool {
        match self {
            Self::CreateMachine(..) | Self::ScaleDown(..) => true,
            Self::Set(_, patch, _) => patch["spec"]["replicas"].is_number(),
            _ => false,
        }
    }

    fn label(&self) -> &'static str {
        match self {
            Self::Machine(_, patch) if patch.get("status").is_some() => "status",
            Self::Machine(..) | Self::CreateMachine(..) => "machine",
            Self::ScaleDown(..) | Self::Replace(..) => "delete",
            Self::CreateSet(_) | Self::Set(..) | Self::DeleteSet(_) => "set",
            Self::Deployment(..) => "deployment",
            Self::Check(..) => "check",
            Self::Node(..) | Self::DeleteNode(_) => "node",
            Self::CreateClaim(_) | Self::Claim(..) | Self::DeleteClaim(_) => "claim",
        }
    }
}

impl std::fmt::Display for Write {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Machine(machine, patch) if let Some(status) = patch.get("status") => {
                let conditions = status["conditions"].as_array().into_iter().flatten();
                let reasons: Vec<_> = conditions.filter_map(|c| c["reason"].as_str()).collect();
                write!(f, "{}: status {} {reasons:?}", machine.name(), status["phase"])
            }
            Self::Machine(machine, patch) => {
                match patch["metadata"]["annotations"][names::ATTEMPT].as_str() {
                    Some(record) => {
                        let gist = record.split(",\"secrets").next().unwrap_or_default();
                        write!(f, "{}: record {}", machine.name(), gist.replace('"', ""))
                    }
                    None => write!(f, "{}: patch {patch}", machine.name()),
                }
            }
            Self::CreateMachine(machine, by) => write!(f, "{}: create {}", by.name, machine.name()),
            Self::ScaleDown(machine, by) => write!(f, "{}: delete {}", by.name, machine.name()),
            Self::Replace(machine, by) => write!(f, "{}: replace {}", by.name, machine.name()),
            Self::CreateSet(set) => write!(f, "{}: create", set.name()),
            Self::Set(set, _, None) => write!(f, "{}: status", set.name()),
            Self::Set(set, patch, _) => write!(f, "{}: patch {patch}", set.name()),
            Self::DeleteSet(set) => write!(f, "{}: delete", set.name()),
            Self::Deployment(deployment, patch) => write!(f, "{}: {patch}", deployment.name()),
            Self::Check(check, patch) => write!(f, "{}: {patch}", check.name()),
            Self::Node(node, patch) => write!(f, "{}: patch {}", node.name, patch["spec"]),
            Self::DeleteNode(node) => write!(f, "{}: delete", node.name),
            Self::CreateClaim(claim) => write!(f, "{}: create", claim.name()),
            Self::Claim(claim, patch) => write!(f, "{}: patch {patch}", claim.name()),
            Self::DeleteClaim(claim) => write!(f, "{}: delete", claim.name()),
        }
    }
}

impl World {
    /// Makes the write, and feeds its reply into the cache.
    pub(super) fn send(&mut self, cache: &mut Cache, write: Write) -> Result<(), Failure> {
        let is_barred = match write.label() {
            "status" => self.api.refuses_status,
            "machine" => self.api.refuses_patches,
            _ => false,
        };
        let misfortune = self.is_unlucky().then(|| self.rng.u8(..3));
        if is_barred || misfortune == Some(0) {
            note!(self, "{write} is refused");
            return Err(Failure::Other("refused".into()));
        }
        let timeout = || Err(Failure::Other("timed out".into()));
        if self.delay.is_some() || misfortune == Some(1) {
            self.send_late(write);
            return timeout();
        }
        let has_landed = self.land(&write);
        if misfortune.is_some() {
            note!(self, "  -> its reply is lost");
            return timeout();
        }
        let api = &self.api;
        match &write {
            Write::Machine(machine, _)
            | Write::CreateMachine(machine, _)
            | Write::ScaleDown(machine, _)
            | Write::Replace(machine, _) => cache.machines.refresh(&api.machines, machine),
            Write::CreateSet(set) | Write::Set(set, ..) | Write::DeleteSet(set) => {
                cache.sets.refresh(&api.sets, set);
            }
            Write::Deployment(it, _) => cache.deployments.refresh(&api.deployments, it),
            Write::Check(check, _) => cache.checks.refresh(&api.checks, check),
            Write::Node(node, _) | Write::DeleteNode(node) => cache.nodes.refresh(&api.nodes, node),
            Write::CreateClaim(claim) | Write::Claim(claim, _) | Write::DeleteClaim(claim) => {
                cache.claims.refresh(&api.claims, claim);
            }
        }
        let is_create = matches!(write, Write::CreateMachine(..) | Write::CreateClaim(_));
        if has_landed || is_create { Ok(()) } else { Err(Failure::Stale) }
    }

    pub(super) fn send_late(&mut self, mut write: Write) {
        if let Write::Replace(_, ticket) = &mut write {
            ticket.is_late = true;
        }
        let delay = self.delay.take().unwrap_or_else(|| self.rng.u64(1..=LATEST));
        note!(self, "{write} will land in {delay} s");
        self.late_writes.push((self.now + secs(delay), write));
    }

    pub(super) fn read(&mut self) -> Result<(), Failure> {
        if self.is_unlucky() { Err(Failure::Other("timed out".into())) } else { Ok(()) }
    }

    /// Whether the write's conditions held.
    pub(super) fn land(&mut self, write: &Write) -> bool {
        let is_change = self.apply(write);
        note!(self, "{write}{}", if is_change.is_some() { "" } else { " -> conflict" });
        self.writes.extend(is_change.map(|_| write.label()));
        self.require(Promise::Settles, is_change != Some(false), "a write changed nothing");
        is_change.is_some()
    }

    fn fits(&self, present: &impl Object, patch: &Value) -> bool {
        let planned_from = patch["metadata"]["resourceVersion"].as_str();
        self.lacks(Safeguard::ConditionalWrites)
            || planned_from.is_none_or(|version| version.parse() == Ok(present.version()))
    }

    /// `None` is a conflict, and false a write that its sender should have known to be needless.
    fn apply(&mut self, write: &Write) -> Option<bool> {
        match write {
            Write::Machine(machine, patch) => {
                assert!(patch["metadata"]["resourceVersion"].is_string(), "an unconditional write");
                let old = self.api.machines.present(machine).filter(|m| self.fits(&**m, patch))?;
                self.check_write(&old, patch);
                return Some(self.api.patch_machine(&old, patch));
            }
            Write::CreateMachine(machine, ticket) => {
                if self.api.machines.rows.contains_key(machine.name()) {
                    return None;
                }
                let mut machine = Machine::clone(machine);
                machine.metadata.uid = self.api.new_uid();
                machine.metadata.creation_timestamp = Some(Time(self.now));
                self.api.machines.put(machine);
                self.excuse_crossing(ticket, 1);
                self.check_growth(ticket);
            }
            Write::ScaleDown(machine, ticket) => {
                let old = self.api.machines.present(machine)?;
                self.api.delete_machine(&old, self.now);
                if !old.is_deleting() {
                    self.excuse_crossing(ticket, 1);
                    self.limits.blame_rollout_for(&old);
                    self.check_shrinkage(ticket);
                }
            }
            Write::Replace(machine, ticket) => {
                let old = self.api.machines.present(machine);
                let old = old.filter(|old| old.version() == machine.version())?;
                if ticket.kind == Kind::Check {
                    self.check_repair(&old, ticket);
                }
                self.delete(&old);
            }
            Write::CreateSet(set) if self.api.sets.rows.contains_key(set.name()) => return None,
            Write::CreateSet(set) => {
                let mut set = MachineSet::clone(set);
                set.metadata.uid = self.api.new_uid();
                set.metadata.generation = Some(1);
                set.metadata.creation_timestamp = Some(Time(self.now));
                self.api.sets.put(set);
            }
            Write::Set(set, patch, ticket) => {
                let old = self.api.sets.present(set).filter(|set| self.fits(&**set, patch))?;
                if let Some((size, ticket)) =
                    patch["spec"]["replicas"].as_i64().zip(ticket.as_ref())
                {
                    self.excuse_crossing(ticket, (size as i32 - old.spec.replicas).abs());
                    self.note_size(set.name(), size as i32);
                }
                return Some(self.api.patch_set(&old, patch));
            }
            Write::DeleteSet(set) => {
                self.api.sets.present(set).filter(|old| old.version() == set.version())?;
                self.api.sets.remove(set.name());
            }
            Write::Deployment(deployment, patch) => {
                let old = self.api.deployments.present(deployment);
                let old = old.filter(|old| self.fits(&**old, patch))?;
                return Some(self.api.patch_deployment(&old, patch));
            }
            Write::Check(check, patch) => {
                let old = self.api.checks.present(check).filter(|old| self.fits(&**old, patch))?;
                return Some(self.api.patch_check(&old, patch));
            }
            Write::Node(node, patch) => {
                let old = self.api.nodes.present(node).filter(|node| self.fits(&**node, patch))?;
                let is_change = self.nodes.patch(&node.uid, patch);
                self.nodes.publish(&mut self.api.nodes);
                return Some(is_change || old.version() != node.version());
            }
            Write::DeleteNode(node) => {
                self.api.nodes.present(node)?;
                self.check_node_deletion(node);
                self.nodes.hosts.retain(|host| host.node.uid != node.uid);
                self.nodes.publish(&mut self.api.nodes);
            }
            Write::CreateClaim(claim) if self.api.claims.rows.contains_key(claim.name()) => {
                return None;
            }
            Write::CreateClaim(claim) => self.api.create_claim(claim),
            Write::Claim(claim, patch) => {
                let old = self.api.claims.present(claim).filter(|c| self.fits(&**c, patch))?;
                self.api.patch_claim(&old, patch);
            }
            Write::DeleteClaim(claim) => {
                let old = self.api.claims.present(claim)?;
                let patch = json!({"metadata": {"deletionTimestamp": crate::at(0)}});
                self.api.patch_claim(&old, &patch);
            }
        }
        Some(true)
    }
}
