//! The repairs that health checks hold back, which the Machines' workers put in their statuses.

use kit_plan::{Parsed, meta};
use machine_api::Machine;
use machine_plan::health::{Check, Concerned, HeldByCheck, Repair};

use super::Cache;

impl Cache {
    /// Of both forms.
    pub fn checks_in(&self, namespace: &str) -> Vec<Check> {
        let of_each_form = self.checks.iter().flat_map(|(form, checks)| {
            let check = |Parsed { object, unreadable }| Check { form: *form, object, unreadable };
            checks.all_in(namespace).into_iter().map(check)
        });
        of_each_form.collect()
    }

    pub fn repair_of(&self, machine: &Machine) -> Repair {
        let checks = self.checks_in(meta::namespace(&machine.metadata));
        self.held_repairs.lock().of(&machine.key(), &checks)
    }

    pub fn publish_held_repairs(&self, namespace: &str, check_uid: &str, held: HeldByCheck) {
        let concerned = self.held_repairs.lock().publish(check_uid, held);
        match concerned {
            Concerned::All => self.machines.wake_all_in(namespace),
            Concerned::These(keys) => keys.iter().for_each(|key| self.machines.wake(key)),
        }
    }

    /// For a check that has gone.
    pub fn forget_held_repairs(&self, namespace: &str, check_uid: &str) {
        self.held_repairs.lock().forget(check_uid);
        self.machines.wake_all_in(namespace);
    }
}
