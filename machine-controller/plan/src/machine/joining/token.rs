//! Keeping a Machine's bootstrap token valid for just as long as its instance may need it.

use actuator_api::Secret;
use jiff::Timestamp;
use kit_plan::time::{after, sooner};
use machine_api::Phase;

use crate::{
    Blocked,
    join::{
        Timing,
        token::{Terms, Token, TokenId},
    },
    machine::{Flow, Memory, Planner, Request, Step, Stop},
    record::State,
};

/// A deletion goes on after this many failures to remove the token, which then expires by itself.
const REMOVALS_TRIED: u32 = 5;

#[derive(Clone, Debug, Default)]
pub(in crate::machine) struct JoinProgress {
    /// What this process knows of the token's Secret, which it may not read.
    token: Known,
    /// What the request that is under way makes of that.
    proposed: Known,
    /// The user data that was last sent, and the number of its attempt. Clouds compare a repeated create's.
    user_data: Option<(u32, Secret)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Known {
    /// An earlier process may have written it.
    #[default]
    Nothing,
    /// A request has failed, and may or may not have taken effect.
    InDoubt,
    Stored {
        renew_at: Timestamp,
    },
    Removed,
}

impl JoinProgress {
    /// Takes in how a write or a removal of the token went.
    pub fn token_requested(&mut self, has_succeeded: bool) {
        self.token = if has_succeeded { self.proposed } else { Known::InDoubt };
    }

    pub fn user_data_sent(&mut self, attempt: u32, user_data: Secret) {
        self.user_data = Some((attempt, user_data));
    }

    pub(super) fn user_data_of(&self, attempt: u32) -> Option<&Secret> {
        self.user_data.as_ref().filter(|(number, _)| *number == attempt).map(|(_, sent)| sent)
    }

    /// The instance is set up, so no call will carry it again.
    pub fn forget_user_data(&mut self) {
        self.user_data = None;
    }
}

impl Memory {
    /// Whether a token may be left of a Machine that has gone, as when its finalizer was removed.
    pub fn may_have_token(&self) -> bool {
        matches!(self.joining.token, Known::Stored { .. } | Known::InDoubt)
    }
}

impl Planner<'_> {
    /// Writes, renews or removes the token. A refusal holds up none of the Machine's other work.
    pub(in crate::machine) fn reconcile_token(&mut self) -> Flow<()> {
        let step = if self.lack_of_token().is_none() && self.is_awaiting_node() {
            self.renewal()
        } else {
            self.removal()
        };
        let Some((step, proposed)) = step else { return Ok(()) };
        self.memory.joining.proposed = proposed;
        self.request_aside(step)
    }

    /// Whether an instance of this very Machine has been asked for, and has yet to join.
    pub(super) fn is_awaiting_node(&self) -> bool {
        (matches!(self.state(), Some(State::Open { .. })) || self.is_confirmed())
            && self.join().is_some()
            && self.machine.node_ref().is_none()
            && self.node().is_none()
            && !self.machine.is_deleting()
            && !self.machine.is_in(Phase::Failed)
    }

    /// Why an instance that has yet to join may have no token.
    pub(super) fn lack_of_token(&self) -> Option<Blocked> {
        let config = &self.join()?.config;
        if self.join_config(config).is_none() {
            return Some(super::missing(config));
        }
        let since = self.join_deadline().filter(|deadline| *deadline <= self.now)?;
        Some(Blocked::JoinTimedOut { config: config.clone(), since })
    }

    /// The defaults stand in for a field that is being mended, so that no token lapses meanwhile.
    fn timing(&self) -> Timing {
        let config = self.join().and_then(|join| self.join_config(&join.config));
        config.and_then(|config| Timing::of(&config.spec).ok()).unwrap_or_default()
    }

    fn join_deadline(&self) -> Option<Timestamp> {
        Some(after(self.join()?.running_since?, self.timing().join_timeout))
    }

    fn renewal(&mut self) -> Option<(Step, Known)> {
        let deadline = self.join_deadline();
        self.wake_at = sooner(self.wake_at, deadline);
        if let Known::Stored { renew_at } = self.memory.joining.token
            && self.now < renew_at
        {
            self.wake_at = sooner(self.wake_at, Some(renew_at));
            return None;
        }
        let lifetime = self.timing().token_lifetime;
        let token = Token::derive(&self.seen.joins.key()?, self.machine.uid());
        let terms = Terms {
            expires: after(self.now, lifetime).min(deadline.unwrap_or(Timestamp::MAX)),
            signs: self.join_config(&self.join()?.config)?.spec.template.is_some(),
        };
        let step = Step::WriteToken { token, terms };
        Some((step, Known::Stored { renew_at: after(self.now, lifetime / 3) }))
    }

    fn removal(&self) -> Option<(Step, Known)> {
        // The last leader may have crashed after the Node joined and before it removed the token. So
        // each new one removes it again, until the time by which any token must have expired.
        let is_long_over = self.machine.node_ref().is_some()
            && self.join_deadline().is_some_and(|deadline| deadline <= self.now);
        let may_exist = match self.memory.joining.token {
            Known::Nothing => self.join().is_some() && !is_long_over,
            Known::InDoubt | Known::Stored { .. } => true,
            Known::Removed => false,
        };
        may_exist.then(|| (Step::DeleteToken(TokenId::of(self.machine.uid())), Known::Removed))
    }

    /// No instance is made that could not join.
    pub(in crate::machine) fn require_token(&self) -> Flow<()> {
        let Some(join) = self.join() else { return Ok(()) };
        if matches!(self.memory.joining.token, Known::Stored { .. }) {
            return Ok(());
        }
        self.require_unrefused(Request::WriteToken)?;
        self.usable(&join.config)?;
        Err(Stop::from(Blocked::JoinConfigUnchecked { name: join.config.clone() }))
    }

    pub(in crate::machine) fn require_token_removed(&self) -> Flow<()> {
        let refused = self.memory.refusals.of(Request::DeleteToken);
        if refused.is_some_and(|it| it.streak >= REMOVALS_TRIED) {
            return Ok(());
        }
        self.require_unrefused(Request::DeleteToken)
    }
}
