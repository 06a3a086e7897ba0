//! The reference provider's dealings with its cloud.

use std::time::Duration;

use actuator_api::{
    AddressKind, Call, Deletion, ErrorKind, Instance, InstanceState, Marks, Presence, Request,
    Result, SecretPurpose, labels,
};
use serde_json::json;

use super::{
    Defect::*,
    Reference,
    cloud::{Kind, Thing},
};

const BOOT: Duration = Duration::from_secs(30);

impl Reference {
    fn owns(&self, request: &Request, thing: &Thing) -> bool {
        let machine = &request.machine;
        let marks = Marks {
            machine_uid: thing.uid.as_deref(),
            machine_name: &thing.name,
            in_cluster: thing.cluster == request.scope.context.cluster_id.as_str()
                || self.has(IgnoresCluster),
            provider_id: &thing.provider_id(),
        };
        let has_id = machine.provider_id == Some(thing.provider_id());
        let passes =
            !thing.is_copy() || self.has(OwnsCopies) || (has_id && self.has(TrustsAnOrphansId));
        let rightly = passes && Call::new((), request.clone()).owns(marks);
        match self.defect {
            Some(OwnsByName) => thing.name == machine.name,
            Some(MatchesNamePrefix) => thing.name.starts_with(&machine.name),
            Some(OwnsByProviderId) => rightly || has_id,
            Some(OwnsOnlyByUid) => marks.machine_uid == Some(&machine.uid),
            _ => rightly,
        }
    }

    /// The Machine's servers: live ones first, and first of those the one with its provider ID.
    async fn find(&self, request: &Request) -> Result<Vec<Thing>> {
        let all = self.cloud.read(Kind::Server).await?;
        let (mut own, others): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|server| self.owns(request, server));
        let is_named = |server: &Thing| Some(server.provider_id()) == request.machine.provider_id;
        let is_namesake = |server: &Thing| server.name == request.machine.name && !server.is_copy();
        let clashes = |s: &Thing| !s.is_gone() && (is_named(s) || is_namesake(s));
        if self.cloud.personality.wary && own.is_empty() && others.iter().any(clashes) {
            return Err(ErrorKind::Conflict.because("the server is someone else's"));
        }
        own.sort_by_key(|server| (server.is_gone(), !is_named(server)));
        Ok(own)
    }

    async fn find_live(&self, request: &Request) -> Result<Vec<Thing>> {
        Ok(self.find(request).await?.into_iter().filter(|server| !server.is_gone()).collect())
    }

    pub(super) fn instance(&self, server: &Thing) -> Instance {
        let booting = self.cloud.personality.slow && server.made_at.elapsed() < BOOT;
        let state = match server {
            _ if server.is_gone() => InstanceState::Terminated,
            Thing { gone_at: Some(_), .. } => InstanceState::Deleting,
            Thing { failed: true, .. } => InstanceState::Failed(ErrorKind::NoCapacity.because("")),
            Thing { stopped: true, .. } => InstanceState::Stopped,
            _ if booting => InstanceState::Creating,
            _ => InstanceState::Running,
        };
        let address = if self.has(BadAddress) { "10.0.0.7/24" } else { "fd00::7" };
        let zone = if self.has(BadLabel) { "North Europe" } else { "north-1" };
        let time = self.has(StatusHasTheTime).then(|| server.made_at.elapsed().as_secs());
        let is_named = !server.failed && !self.has(NeverGivesProviderId);
        Instance {
            ask_again_after: (state != InstanceState::Running).then_some(Duration::from_secs(4)),
            state,
            provider_id: is_named.then(|| server.provider_id()),
            addresses: vec![AddressKind::InternalIp.at(address)],
            labels: [(labels::ZONE.into(), zone.into())].into(),
            provider_status: Some(json!({"id": server.id, "time": time})),
            setup_complete: server.set_up && !self.has(NeverCompletesSetUp),
            ..Instance::default()
        }
    }

    async fn adopt(&self, request: &Request, server: Thing) -> Result<Thing> {
        let uid = Some(request.machine.uid.clone());
        if server.uid == uid {
            return Ok(server);
        }
        self.cloud.change(&server.nic, |nic| nic.uid = uid.clone()).await?;
        self.cloud.change(&server.id, |server| server.uid = uid).await
    }

    fn token(&self, request: &Request, step: &str) -> String {
        let mut request = request.clone();
        if self.has(TokenLacksAttempt) {
            request.attempt.number = 1;
        }
        Call::new((), request).token(step)
    }

    pub(super) async fn launch(
        &self,
        request: &Request,
        checkpoint: &mut Option<String>,
    ) -> Result<Instance> {
        let personality = self.cloud.personality;
        let blind = match self.defect {
            Some(AlwaysLaunches) => true,
            Some(NeedsItsCheckpoint) => request.attempt.checkpoint.is_empty(),
            Some(LaunchesAgainOnMismatch) => !request.machine.labels.is_empty(),
            _ => false,
        };
        let found = self.find_live(request).await.map_err(|error| error.with_nothing_made())?;
        if let Some(server) = found.into_iter().next().filter(|_| !blind) {
            return Ok(self.instance(&self.adopt(request, server).await?));
        }
        if self.has(DeadNamesStayTaken)
            && self.cloud.read(Kind::Server).await?.iter().any(|s| s.name == request.machine.name)
        {
            return Err(ErrorKind::Conflict.because("the name is taken"));
        }

        // The checkpoint is all that knows of a NIC that reads cannot see yet.
        let attempt = format!("{}/", request.attempt.number);
        let nics = self.cloud.read(Kind::Nic).await?;
        let seen = nics.iter().find(|nic| nic.uid.as_ref() == Some(&request.machine.uid));
        let seen = seen.map(|nic| nic.id.as_str()).filter(|_| !self.has(AlwaysMakesNic));
        let nic = match request.attempt.checkpoint.strip_prefix(&attempt).or(seen) {
            Some(nic) => nic.to_string(),
            None => {
                let token = self.token(request, "nic");
                let nic =
                    self.cloud.make(Thing { token, ..Thing::new(Kind::Nic, request) }).await?;
                *checkpoint = Some(format!("{attempt}{}", nic.id));
                if personality.slow {
                    let waiting_for = Some("its NIC".into());
                    let ask_again_after = Some(Duration::from_secs(1));
                    return Ok(Instance { waiting_for, ask_again_after, ..Instance::default() });
                }
                nic.id
            }
        };
        let server = Thing {
            nic,
            token: self.token(request, "server"),
            set_up: !personality.slow,
            failed: personality.first_attempt_fails && request.attempt.number == 1,
            ..Thing::new(Kind::Server, request)
        };
        Ok(self.instance(&self.cloud.make(server).await?))
    }

    pub(super) async fn look_up(&self, request: &Request) -> Result<Presence> {
        let found = match self.find(request).await {
            Err(_) if self.has(ErrorIsAbsence) => None,
            _ if self.has(ExistsNeedsProviderId) && request.machine.provider_id.is_none() => None,
            found => found?.into_iter().next(),
        };
        Ok(match found {
            None if self.has(AbsenceIsAnError) => return Err(ErrorKind::Unavailable.because("404")),
            Some(server) if self.has(ExistsAdopts) => Some(self.adopt(request, server).await?),
            found => found,
        }
        .map(|server| self.instance(&server))
        .into())
    }

    pub(super) async fn mend(&self, request: &Request) -> Result<Presence> {
        let mut servers = self.find_live(request).await?.into_iter();
        let Some(mut server) = servers.next() else {
            if self.has(UpdateCreates) {
                self.launch(request, &mut None).await?;
            }
            return Ok(Presence::Absent);
        };
        for twin in servers.filter(|_| !self.has(KeepsDuplicates)) {
            self.cloud
                .remove(if self.has(RemovesWrongDuplicate) { &server } else { &twin })
                .await?;
        }
        if !self.has(UpdateNeverAdopts) {
            server = self.adopt(request, server).await?;
        }
        let has_user_data = request.scope.secret(SecretPurpose::UserData).is_some();
        let needs_user_data = !server.set_up || self.has(UpdateNeedsUserData);
        if needs_user_data && !has_user_data && !self.cloud.personality.bare {
            return Err(ErrorKind::InvalidSpec.because("no user data"));
        }
        if !server.set_up && server.made_at.elapsed() >= BOOT {
            server = self.cloud.change(&server.id, |server| server.set_up = true).await?;
        }
        if self.has(UpdateStarts) {
            self.cloud.change(&server.id, |server| server.stopped = false).await?;
        }
        Ok(Presence::Present(self.instance(&server)))
    }

    pub(super) async fn tear_down(&self, request: &Request) -> Result<Deletion> {
        let mut servers = self.find_live(request).await?;
        match self.defect {
            Some(GoneAtOnce) => servers.clear(),
            Some(DeleteNeedsProviderId) if request.machine.provider_id.is_none() => servers.clear(),
            Some(DeleteNeedsAttempt) if request.attempt.number == 0 => servers.clear(),
            Some(DeleteSkipsUnfinished) => servers.retain(|server| server.set_up),
            Some(DeleteSkipsStopped) => servers.retain(|server| !server.stopped),
            Some(KeepsDuplicates) => servers.truncate(1),
            Some(DeleteNeedsServer) if servers.is_empty() => return Ok(Deletion::Gone),
            Some(DeleteOfNothingFails) if servers.is_empty() => {
                return Err(ErrorKind::InvalidSpec.because("no such server"));
            }
            Some(DeletesByName) => {
                servers = self.cloud.read(Kind::Server).await?;
                servers.retain(|server| server.name == request.machine.name);
            }
            Some(DeletesImage) => servers.extend(self.cloud.read(Kind::Image).await?),
            _ => {}
        }
        let mut nics = self.cloud.read(Kind::Nic).await?;
        nics.retain(|nic| {
            let is_own = nic.uid.as_ref() == Some(&request.machine.uid)
                && (!nic.is_copy() || self.has(OwnsCopiedNics));
            (is_own || servers.iter().any(|server| server.nic == nic.id)) && !self.has(LeaksNic)
        });
        if self.has(AlwaysMakesNic) {
            nics.truncate(1);
        }
        let mut deletion = Deletion::Gone;
        for thing in nics.iter().chain(&servers) {
            match self.cloud.remove(thing).await {
                Err(_) if self.has(DeleteIgnoresErrors) => {}
                Err(error) => return Err(error),
                Ok(thing) if thing.is_gone() => {}
                Ok(thing) => deletion = Deletion::InProgress(self.instance(&thing)),
            }
        }
        Ok(deletion)
    }

    pub(super) async fn switch(&self, request: &Request, off: bool) -> Result<Presence> {
        if self.has(StopsCopies) {
            for copy in self.cloud.read(Kind::Server).await?.iter().filter(|it| it.is_copy()) {
                self.cloud.change(&copy.id, |copy| copy.stopped = off).await?;
            }
        }
        let refused = |why| Err(ErrorKind::Conflict.because(why));
        let server = match self.find_live(request).await?.into_iter().next() {
            None if self.has(PowerOfNothingFails) => {
                return refused("no such server <&\"\u{1b}]]>");
            }
            None => return Ok(Presence::Absent),
            Some(s) if self.has(PowerIsNotIdempotent) && s.stopped == off => {
                return refused("is so already");
            }
            Some(server) if self.has(PowerOffIsALie) => Thing { stopped: off, ..server },
            Some(server) => self.cloud.change(&server.id, |server| server.stopped = off).await?,
        };
        Ok(Presence::Present(self.instance(&server)))
    }
}
