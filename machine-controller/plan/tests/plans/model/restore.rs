//! Backups of the Machines and their set, and what a restore makes orphans of.

use std::sync::Arc;

use machine_api::{Machine, MachineSet};
use machine_plan::record::Record;

use super::{World, secs, table::Object};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Restore {
    /// Each object is made again, without its status and owners. Those being deleted are left out.
    NewUids,
    /// The same, but with its owners, to which the garbage collector gets after this many seconds.
    StaleOwners(u64),
    /// Each object is again just as it was.
    EtcdSetBack,
}

#[derive(Clone)]
pub(super) struct Backup {
    machines: Vec<Arc<Machine>>,
    set: Option<Arc<MachineSet>>,
}

impl World {
    pub(super) fn back_up(&self) -> Backup {
        Backup { machines: self.machines().cloned().collect(), set: self.api.set().cloned() }
    }

    /// No controller runs meanwhile. Nodes stay as their kubelets have them.
    pub(super) fn restore(&mut self, how: Restore) {
        note!(self, "* restored");
        let Backup { machines, set } = self.backup.clone().unwrap_or_else(|| self.back_up());
        let is_anew = how != Restore::EtcdSetBack;
        if let Restore::StaleOwners(seconds) = how {
            self.collects_at = Some(self.now + secs(seconds));
        }
        (self.restored, self.kept) = Default::default();
        self.api.machines.retain(|_| false);
        self.api.sets.retain(|_| false);
        if let Some(mut set) = set.map(Arc::unwrap_or_clone) {
            if is_anew {
                (set.metadata.uid, set.status) = (self.api.new_uid(), None);
            }
            self.note_size(set.name(), set.spec.replicas);
            self.api.sets.put(set);
        }
        let kept = machines.into_iter().filter(|machine| !(is_anew && machine.is_deleting()));
        for mut machine in kept.map(Arc::unwrap_or_clone) {
            if is_anew {
                (machine.metadata.uid, machine.status) = (self.api.new_uid(), None);
                machine.metadata.owner_references.take_if(|_| how == Restore::NewUids);
                self.restored.extend(machine.provider_id().map(|_| machine.uid().into()));
            }
            self.api.machines.put(machine);
        }
        self.find_owners();
        let lives = |id: &str| {
            self.clouds.iter().flat_map(|c| &c.servers).any(|s| s.id == id && s.is_live())
        };
        self.nodes.hosts.retain(|host| lives(&host.server));
    }

    /// A Machine still answers for the instance that it names, and for what an attempt that it
    /// records has made under its UID. All else is an orphan.
    fn find_owners(&mut self) {
        for cloud in &mut self.clouds {
            let recorder = |uid: &Option<String>| {
                let machine = self.api.with_uid(uid.as_ref()?)?;
                let home = Record::of(machine).ok()??.home?;
                (home.kind == cloud.kind).then(|| machine.uid().to_owned())
            };
            for server in &mut cloud.servers {
                let namer = self.api.machines.all().find(|m| m.provider_id() == Some(&server.id));
                server.tag.owner =
                    namer.map(|m| m.uid().into()).or_else(|| recorder(&server.tag.uid));
            }
            for nic in &mut cloud.nics {
                let mut servers =
                    cloud.servers.iter().filter(|server| server.tag.uid == nic.tag.uid);
                let owner = servers.find_map(|server| server.tag.owner.clone());
                nic.tag.owner = owner.or_else(|| recorder(&nic.tag.uid));
            }
        }
    }

    /// A Machine that has found an orphan by its UID answers for it again.
    pub(super) fn reclaim_orphans(&mut self) {
        let servers = self.clouds.iter_mut().flat_map(|cloud| &mut cloud.servers);
        for server in servers.filter(|it| it.tag.owner.is_none() && !self.kept.contains(&it.id)) {
            let namer = self.api.machines.all().find(|m| m.provider_id() == Some(&server.id));
            server.tag.owner = namer.map(|machine| machine.uid().into());
        }
    }
}
