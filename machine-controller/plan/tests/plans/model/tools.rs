//! What people's tools do to Machines: `kubectl replace`, copies, and the garbage collector.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::ResourceExt;
use machine_api::{Machine, MachineSpec};
use machine_plan::{machine::Machines, node::Node};

use super::{World, table::Object};

/// The model has one namespace. A name that ends so stands for the same name in another.
const COPY: &str = "-copy";

pub fn is_copy(machine: &Machine) -> bool {
    machine.name().ends_with(COPY)
}

/// The name that a cloud, or a look-up across namespaces, would see.
pub(super) fn plain(name: &str) -> &str {
    name.trim_end_matches(COPY)
}

/// All the Machines that a planner can look up.
#[derive(Default)]
pub struct Peers(pub Vec<Arc<Machine>>);

impl Machines for Peers {
    fn with_name(&self, name: &str) -> Vec<Arc<Machine>> {
        self.0.iter().filter(|it| plain(it.name()) == plain(name)).cloned().collect()
    }

    fn with_instance(&self, provider_id: &str) -> Vec<Arc<Machine>> {
        self.0.as_slice().with_instance(provider_id)
    }

    fn for_node(&self, node: &Node) -> Vec<Arc<Machine>> {
        self.0.as_slice().for_node(node)
    }

    fn of_control_plane(&self) -> Vec<Arc<Machine>> {
        self.0.as_slice().of_control_plane()
    }
}

impl World {
    /// Puts the subject's manifest in its place. Its status stays. One that is being deleted is left
    /// alone: the API server would remove it, and only admission can prevent that.
    pub(super) fn replace(&mut self) {
        let Some(mut machine) = self.stored().filter(|it| !it.is_deleting()).cloned() else {
            return;
        };
        machine.metadata = ObjectMeta { annotations: None, finalizers: None, ..machine.metadata };
        machine.spec = MachineSpec { provider_id: None, ..machine.spec };
        machine.spec.metadata.labels.clear();
        self.api.machines.put(machine);
        self.was_replaced = true;
    }

    /// Applies the subject, as `kubectl get -o yaml` shows it, to another namespace.
    pub(super) fn copy(&mut self, keeps_annotations: bool) {
        let can_copy = |it: &&Machine| it.provider_id().is_some() && !it.is_deleting();
        let Some(mut copy) = self.stored().filter(can_copy).cloned() else { return };
        if self.machines().any(|machine| is_copy(machine)) {
            return;
        }
        copy.metadata.name = Some(format!("{}{COPY}", copy.name()));
        copy.metadata.uid = self.api.new_uid();
        copy.metadata.creation_timestamp = Some(Time(self.now));
        copy.metadata.annotations.take_if(|_| !keeps_annotations);
        copy.status = None;
        self.api.machines.put(copy);
    }

    /// Adds an older Machine of another name that has the subject's provider ID and nothing else.
    pub fn add_impostor(&mut self) {
        let mut impostor = self.machine().clone();
        (impostor.metadata.name, impostor.metadata.uid) = (Some("a".into()), self.api.new_uid());
        (impostor.metadata.annotations, impostor.status) = (None, None);
        self.api.machines.put(impostor);
    }

    pub(super) fn delete_copies(&mut self) {
        for copy in Vec::from_iter(self.machines().filter(|it| is_copy(it)).cloned()) {
            self.api.delete_machine(&copy, self.now);
        }
    }

    pub(super) fn has_stale_owner(&self, machine: &Machine) -> bool {
        machine.controller().is_some_and(|it| self.api.sets.all().all(|set| set.id() != it.uid))
    }

    /// A late create can outlast its set. The Machine stays, since the deployment owns it too.
    fn drop_stale_owners(&mut self) {
        let stale = self.machines().filter(|machine| self.has_stale_owner(machine));
        for mut machine in Vec::from_iter(stale.map(|machine| Machine::clone(machine))) {
            machine.owner_references_mut().retain(|owner| owner.controller != Some(true));
            self.api.machines.put(machine);
        }
    }

    /// Deletes the Machines whose owner is gone, once the garbage collector has got to them. Whoever
    /// deletes a restored one, its instance is from then on an orphan that must be kept.
    pub(super) fn collect_garbage(&mut self) {
        if self.api.deployment().is_some() {
            return self.drop_stale_owners();
        }
        let Some(due) = self.collects_at else { return };
        for machine in
            Vec::from_iter(self.machines().filter(|it| self.has_stale_owner(it)).cloned())
        {
            if due <= self.now {
                self.delete(&machine);
            }
            let is_restored = self.restored.iter().any(|uid| uid == machine.uid());
            if is_restored && (due <= self.now || machine.is_deleting()) {
                self.kept.extend(machine.provider_id().map(Into::into));
                self.clouds.iter_mut().for_each(|cloud| cloud.disown(machine.uid()));
            }
        }
    }
}
