//! A Machine that joins through a JoinConfig: its user data, its token and its certificates.
//!
//! ```text
//! attempt ─> token ─> Create ─> client certificate ─> Node ─┬─> token removed
//!              └─ renewed ────────────────────────────┘     └─> serving certificates, for life
//! ```

mod certificates;
mod token;

use std::sync::Arc;

use actuator_api::{Secret, SecretPurpose, SecretRef};
use kit_plan::meta;
use machine_api::join::JoinConfig;

pub(super) use self::token::JoinProgress;
use super::{Flow, Planner, Stop};
use crate::{
    Blocked,
    join::{Usable, approval::Applicant, token::Token},
    record::{Join, State},
};

/// A Node's name is also the value of its label kubernetes.io/hostname.
const LONGEST_NAME: usize = 63;

impl<'a> Planner<'a> {
    /// What the record says of joining. `None` if the instance got the user's Secret as it is.
    pub(super) fn join(&self) -> Option<&Join> {
        self.record.as_ref()?.join.as_ref()
    }

    pub(super) fn name(&self) -> &'a str {
        meta::name(&self.machine.metadata)
    }

    fn join_config(&self, name: &str) -> Option<Arc<JoinConfig>> {
        self.seen.joins.config(self.namespace(), name)
    }

    /// The name of the JoinConfig that stands for one of these Secrets.
    fn join_config_among<'s>(&self, secrets: &'s [SecretRef]) -> Option<&'s str> {
        let user_data = secrets.iter().filter(|it| it.purpose == SecretPurpose::UserData);
        user_data.map(|it| it.name.as_str()).find(|name| self.join_config(name).is_some())
    }

    fn applicant(&self) -> Applicant<'a> {
        Applicant { machine: self.machine, nodes: self.seen.nodes, joins: self.seen.joins }
    }

    fn usable(&self, name: &str) -> Flow<Arc<Usable>> {
        let config = self.join_config(name).ok_or_else(|| missing(name))?;
        match self.seen.joins.verdict(&config) {
            None => Err(Blocked::JoinConfigUnchecked { name: name.into() }.into()),
            Some(verdict) => verdict.map_err(|why| unusable(name, why.message)),
        }
    }

    /// How an attempt that began now, with these Secrets, would join.
    fn wanted_join(&self, secrets: &[SecretRef]) -> Flow<Option<Join>> {
        // Once a Machine has had a JoinConfig, the Secret alone is only a part of its user data.
        let had = self.join().map(|join| &*join.config);
        let had = had.filter(|name| secrets.iter().any(|secret| secret.name == *name));
        let Some(config) = self.join_config_among(secrets).or(had) else { return Ok(None) };
        let recipe = self.usable(config)?.recipe_with(&self.machine.spec.taints);
        let recipe = Some(recipe.map_err(Blocked::CannotJoin)?);
        Ok(Some(Join { config: config.into(), recipe, running_since: None }))
    }

    /// How the next create or update joins. A new attempt must be able to end in a Node.
    pub(super) fn join_in_force(&self, secrets: &[SecretRef]) -> Flow<Option<Join>> {
        if matches!(self.state(), Some(State::Open { .. })) || self.machine.provider_id().is_some()
        {
            return Ok(self.join().cloned());
        }
        let Some(join) = self.wanted_join(secrets)? else { return Ok(None) };
        let why = if self.name().len() > LONGEST_NAME {
            format!(
                "a Node's name can have {LONGEST_NAME} characters at most; shorten the Machine's"
            )
        } else if let Some(holder) = self.applicant().name_holder() {
            format!("{holder} has its name; delete that, or use another name")
        } else {
            return Ok(Some(join));
        };
        // Nothing wakes this Machine when a namesake in another namespace goes.
        Err(Blocked::CannotJoin(why).until(kit_plan::time::after(self.now, self.seen.resync)))
    }

    /// Whether the open attempt's user data is no longer what a new attempt would get.
    pub(super) fn wants_other_user_data(&self) -> bool {
        let wanted = self.home().and_then(|home| self.wanted_join(&home.secrets).ok());
        wanted.is_some_and(|wanted| wanted.as_ref() != self.join())
    }

    /// What the provider gets in place of the Secret that has the JoinConfig's name.
    pub(super) fn user_data(&self, join: &Join) -> Flow<Secret> {
        if let Some(sent) = self.memory.joining.user_data_of(self.own_record().number) {
            return Ok(sent.clone());
        }
        let usable = self.usable(&join.config)?;
        // The Secret has no stored copy. Once it is edited, the stored recipe may no longer fit it.
        let recipe = match join.recipe.clone().filter(|recipe| usable.fits(recipe)) {
            Some(stored) => stored,
            None => usable.recipe_with(&self.machine.spec.taints).map_err(Blocked::CannotJoin)?,
        };
        let token = Token::derive(&usable.key, self.machine.uid());
        let secret = usable.secret(&join.config, &recipe, self.name(), &token);
        secret.map_err(|why| unusable(&join.config, why.message))
    }

    /// For an instance that is found with no record, as after `kubectl replace`. It has joined through
    /// a JoinConfig if one stood for its Secret when the Machine was created.
    pub(super) fn presumed_join(&self, secrets: &[SecretRef]) -> Option<Join> {
        let is_unrecorded = matches!(self.state(), None | Some(State::Lost { .. }));
        let name = self.join_config_among(secrets).filter(|_| is_unrecorded)?;
        let created = self.join_config(name)?.metadata.creation_timestamp.clone()?;
        let join = Join { config: name.into(), recipe: None, running_since: None };
        (created.0 <= self.machine.created()).then_some(join)
    }
}

fn unusable(name: &str, why: String) -> Stop {
    Blocked::JoinConfigUnusable { name: name.into(), why }.into()
}

fn missing(name: &str) -> Blocked {
    let why = "It has been deleted; create it again, or delete the Machine".into();
    Blocked::JoinConfigUnusable { name: name.into(), why }
}
