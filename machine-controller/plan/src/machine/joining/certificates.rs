//! Approving a Machine's certificate requests, and saying how far its join has got.

use std::{sync::Arc, time::Duration};

use kit_plan::time::{after, sooner};

use crate::{
    Blocked,
    join::{Csr, NODE_PREFIX, Outcome, Signer, approval, token::TokenId},
    machine::{Flow, Planner, Request, Step, Stop, reply::node_addresses},
    node::{self, Origin},
};

/// How old the provider's word on the addresses may be, for a new request and for one that has been
/// pending for long. The provider is asked again when it is older.
const FRESH: (Duration, Duration) = (Duration::from_secs(5), Duration::from_mins(5));

/// OpenShift's approver refuses a Machine's first certificate request once the Machine is this old.
const OLDEST_ON_OPENSHIFT: Duration = Duration::from_hours(2);

/// The requests to one signer, newest first.
fn newest_first(mut requests: Vec<Arc<Csr>>, signer: Signer) -> Vec<Arc<Csr>> {
    requests.retain(|request| request.signer == signer);
    // Creation times are whole seconds. Within one, a request that has been settled came last.
    requests.sort_by_cached_key(|it| (it.created, it.outcome != Outcome::Pending, it.name.clone()));
    requests.reverse();
    requests
}

fn is_pending(request: &Arc<Csr>) -> bool {
    request.outcome == Outcome::Pending
}

impl Planner<'_> {
    /// The requests that were made with the Machine's token.
    fn client_requests(&self) -> Vec<Arc<Csr>> {
        let user = TokenId::of(self.machine.uid()).user();
        newest_first(self.seen.joins.requests_from(&user), Signer::Client)
    }

    /// The requests that the Machine's own Node has made. A Node of another name has only said, by
    /// its provider ID or address, that it is this Machine's.
    fn serving_requests(&self) -> Vec<Arc<Csr>> {
        let Some(node) = self.node().filter(|node| node.name == self.name()) else {
            return Vec::new();
        };
        let user = format!("{NODE_PREFIX}{}", node.name);
        newest_first(self.seen.joins.requests_from(&user), Signer::Serving)
    }

    /// What joining tells of the Node that the instance becomes.
    pub(in crate::machine) fn node_origin(&self) -> Origin {
        if self.join().is_none() {
            return Origin::Unknown;
        }
        let certified_at =
            if self.machine.node_ref().and_then(|to| to.name.as_deref()) == Some(self.name()) {
                Some(self.machine.created())
            } else {
                let requests = self.client_requests().into_iter();
                let approved = requests.filter(|it| it.outcome == Outcome::Approved);
                approved.filter(|it| it.node() == Some(self.name())).map(|it| it.created).min()
            };
        Origin::JoinConfig { certified_at }
    }

    /// Approves one request, if any is due. None is ever denied: a person may know better.
    pub(in crate::machine) fn approve_certificates(&mut self) -> Flow<()> {
        if self.join().is_none() || !self.is_confirmed() {
            return Ok(());
        }
        let due = match self.is_awaiting_node() {
            true => self.due_client_request(),
            false => self.due_serving_request(),
        };
        let Some(request) = due else { return Ok(()) };
        let unless_node = (request.signer == Signer::Client).then(|| self.name().to_owned());
        let patch = approval::patch(&request, self.machine, self.now);
        self.request_aside(Step::Approve { request, patch, unless_node })
    }

    fn due_client_request(&self) -> Option<Arc<Csr>> {
        let mut pending = self.client_requests().into_iter().filter(is_pending);
        let due = pending.find(|request| self.applicant().client(request).is_ok());
        due.filter(|_| self.lack_of_token().is_none())
    }

    fn due_serving_request(&mut self) -> Option<Arc<Csr>> {
        let mut pending = self.serving_requests();
        pending.retain(|request| is_pending(request) && request.node() == Some(self.name()));
        let age = Duration::try_from(self.now.duration_since(pending.first()?.created));
        let lasts = (age.unwrap_or_default() / 2).clamp(FRESH.0, FRESH.1);

        // The addresses in the status may be a resync period old, and others can write them.
        let stale_at = self.memory.calls.answer().map(|answer| after(answer.at, lasts));
        let Some(instance) = self.memory.calls.instance().filter(|_| Some(self.now) < stale_at)
        else {
            self.memory.calls.request_read();
            return None;
        };
        let reported = node_addresses(instance);
        self.wake_at = sooner(self.wake_at, stale_at);
        pending.into_iter().find(|request| self.applicant().serving(request, &reported).is_ok())
    }

    /// How far an instance that has no Node yet has got.
    pub(in crate::machine) fn join_progress(&self) -> Blocked {
        let Some(join) = self.join() else { return self.progress_of_foreign_join() };
        if let Some(blocked) = self.lack_of_token().or_else(|| self.refusal(Request::WriteToken)) {
            return blocked;
        }
        match self.client_requests().first() {
            Some(request) => {
                progress(request, || self.why_pending(self.applicant().client(request)))
            }
            None if self.seen.joins.key().is_some() => Blocked::NoCertificateRequest,
            None => {
                let unusable = self.usable(&join.config).err().and_then(Stop::into_blocked);
                unusable.unwrap_or(Blocked::NoCertificateRequest)
            }
        }
    }

    /// The same where the user data was not ours, as on OpenShift.
    fn progress_of_foreign_join(&self) -> Blocked {
        let names = node::likely_names(self.machine, &self.addresses());
        let requests = names.iter().flat_map(|name| self.seen.joins.requests_for(name));
        // An earlier instance may have had the same host name.
        let requests = requests.filter(|request| request.created >= self.machine.created());
        if let Some(request) = newest_first(requests.collect(), Signer::Client).first() {
            let why = "the Machine does not join through a JoinConfig, so another program or a person must approve it";
            return progress(request, || why.into());
        }
        match self.home().and_then(|home| self.join_config_among(&home.secrets)) {
            Some(config) => Blocked::OlderThanJoinConfig { config: config.into() },
            None => Blocked::NoCertificateRequest,
        }
    }

    /// What a Machine says beside its wait, once OpenShift's approver would no longer let it join.
    pub(in crate::machine) fn too_old_to_join(&self, blocked: &Blocked) -> Option<&'static str> {
        let needs_approver = self.join().is_none()
            && (self.seen.cluster.has_infrastructure()
                || matches!(blocked, Blocked::CertificatePending { .. }));
        let is_joining = self.machine.node_ref().is_none() && !self.machine.is_deleting();
        let is_too_old = after(self.machine.created(), OLDEST_ON_OPENSHIFT) < self.now;
        (needs_approver && is_joining && is_too_old).then_some(
            "It is over two hours old, so OpenShift's approver refuses its kubelet's certificate request; \
             create the Machine anew, or approve that request yourself",
        )
    }

    /// The wait for the Node's latest serving certificate, without which `kubectl logs` fails.
    pub(in crate::machine) fn lack_of_serving_certificate(&self) -> Option<Blocked> {
        self.join()?;
        let request = self.serving_requests().into_iter().next().filter(is_pending)?;
        let verdict = self.applicant().serving(&request, &self.addresses());
        (verdict.is_err() || self.refusal(Request::Approve).is_some())
            .then(|| progress(&request, || self.why_pending(verdict)))
    }

    fn why_pending(&self, verdict: Result<(), String>) -> String {
        match (verdict, self.refusal(Request::Approve)) {
            (Err(why), _) => why,
            (Ok(()), Some(Blocked::ApiRefused(_, why))) => {
                format!("the API server refuses that: {why}")
            }
            (Ok(()), _) => "the provider has yet to confirm the instance".into(),
        }
    }
}

fn progress(request: &Csr, why_pending: impl FnOnce() -> String) -> Blocked {
    let why = match request.outcome {
        Outcome::Approved => return Blocked::NodeToRegister { request: request.name.clone() },
        Outcome::Pending => why_pending(),
        Outcome::Rejected => "it has been denied, or its signer has refused it".into(),
    };
    Blocked::CertificatePending { signer: request.signer, request: request.name.clone(), why }
}
