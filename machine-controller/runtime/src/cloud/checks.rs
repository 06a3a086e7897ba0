//! The call `Check`, made once for all the sets and deployments that have the same question.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Instant,
};

use actuator_api::{Actuator, CheckReport, Error, ErrorKind, Instance};
use futures::{FutureExt, future::RemoteHandle};
use jiff::Timestamp;
use machine_plan::{
    Digest,
    can_launch::{Inquiry, Question},
    pace::{Account, Ticket},
    place::Access,
};
use parking_lot::Mutex;

use super::Cloud;
use crate::cache::Cache;

/// By the question's key.
#[derive(Default)]
pub(super) struct Checks(Mutex<HashMap<Digest, Weak<Check>>>);

/// It lasts, and so does its call, for as long as some object's worker keeps it.
pub(crate) struct Check {
    question: Question,
    pub inquiry: Mutex<Inquiry>,
    call: Mutex<Option<RemoteHandle<()>>>,
}

impl Check {
    /// Wakes the workers that may keep this check, if the change gives them something to show or to do.
    fn update(&self, cache: &Cache, change: impl FnOnce(&mut Inquiry, Timestamp)) {
        let mut inquiry = self.inquiry.lock();
        let before = (inquiry.outcome(), inquiry.due());
        change(&mut inquiry, Timestamp::now());
        if (inquiry.outcome(), inquiry.due()) != before {
            cache.wake_templates_in("");
        }
    }
}

impl Checks {
    pub fn create_ended(&self, cache: &Cache, ticket: Ticket, outcome: Result<&Instance, &Error>) {
        for check in self.all().iter().filter(|it| it.question.create == ticket) {
            check.update(cache, |inquiry, now| inquiry.create_ended(outcome, now));
        }
    }

    pub fn sign_in_failed(&self, cache: &Cache, account: Account) {
        for check in self.all().iter().filter(|it| it.question.access.account == account) {
            check.update(cache, Inquiry::doubt);
        }
    }

    fn all(&self) -> Vec<Arc<Check>> {
        self.0.lock().values().filter_map(Weak::upgrade).collect()
    }
}

impl Cloud {
    /// The question's check, whose call is started if it is due. A new one begins with `has_launched`.
    pub fn check(&self, question: Question, has_launched: bool) -> Arc<Check> {
        let now = Timestamp::now();
        let mut all = self.checks.0.lock();
        let check = all.get(&question.key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let inquiry = Mutex::new(Inquiry::new(has_launched, now));
            let check = Arc::new(Check { question, inquiry, call: Mutex::default() });
            all.retain(|_, check| check.strong_count() > 0);
            all.insert(check.question.key, Arc::downgrade(&check));
            check
        });
        drop(all);
        if check.inquiry.lock().take_due(now) {
            let access = check.question.access.clone();
            let (call, handle) = self.clone().ask(access, Arc::downgrade(&check)).remote_handle();
            *check.call.lock() = Some(handle);
            tokio::spawn(call);
        }
        check
    }

    async fn ask(self, access: Access, check: Weak<Check>) {
        let queue = self.queues.of(access.account);
        let answer = match queue.turn_to_check().await {
            Ok(_turn) => {
                let report = self.send_check(access).await;
                queue.check_ended(report.error.as_ref());
                Ok(report)
            }
            Err(failed_sign_in) => Err(failed_sign_in),
        };
        let Some(check) = check.upgrade() else { return };
        check.update(&self.cache, |inquiry, now| match answer {
            Ok(report) => inquiry.answered(report, now),
            Err(error) => inquiry.shut_out(&check.question, error, now),
        });
    }

    async fn send_check(&self, access: Access) -> CheckReport {
        let Access { account, mut scope, secrets } = access;
        if let Err(error) = self.add_secrets(&mut scope, &secrets).await {
            return error.into();
        }
        self.api.require_leadership().await;
        let began = Instant::now();
        let mut report = self.providers.client(account.provider).check(scope.clone()).await;
        // A provider in another language may not have kept Secrets out of its words.
        report.error = report.error.map(|error| scope.redact(error));
        for finding in &mut report.findings {
            finding.message =
                scope.redact(ErrorKind::Unavailable.because(&finding.message)).message;
        }
        self.providers.measure(account.provider, "Check", began, report.error.as_ref());
        report
    }
}
