//! Storing what a reply said, before anything else is done.

use std::collections::BTreeMap;

use actuator_api::{ErrorKind, InstanceState, Result, spec::drop_nulls};
use k8s_openapi::api::core::v1::NodeAddress;
use kit_plan::{
    Event,
    names::{is_key, is_label_value},
    text::shorten,
    time::after,
};
use machine_api::{fence::ANNOTATION as FENCE, names};
use serde_json::json;

use super::{
    Flow, Found, Planner, Verb, fallback, fence,
    memory::{CLOCK_SKEW, Details, Metadata, Sent},
};
use crate::{
    node::canonical_address,
    record::{Record, State},
    set,
};

/// More than this of labels, annotations or status could push the Machine past the API's limits.
const MOST_BYTES: usize = 32 * 1024;
const LONGEST_DNS_NAME: usize = 253;

/// Makes a reply fit to store: one bad label must not keep the provider ID from being written.
pub(super) fn sanitize(found: Found, sent: &Sent) -> Result<Found> {
    let Found::Instance(mut instance) = found else { return Ok(found) };
    // Clouds list terminated instances for a while, so this may be an earlier attempt's. Its ID is never stored.
    if instance.state == InstanceState::Terminated {
        match sent.verb {
            Verb::Create => instance.provider_id = None,
            Verb::Delete => {}
            _ => return Ok(Found::Nothing),
        }
    }
    let (known, given) = (sent.provider_id.as_deref(), instance.provider_id.as_ref());
    if let Some((known, given)) = known.zip(given).filter(|(known, given)| *known != given.as_str())
        && sent.verb != Verb::Delete
    {
        let why = format!("the provider found {given}, but this Machine's instance is {known}");
        return Err(ErrorKind::Conflict.because(why));
    }
    keep_storable(&mut instance.labels, is_label_value);
    keep_storable(&mut instance.node_labels, is_label_value);
    keep_storable(&mut instance.annotations, |_| true);
    instance.cloud_state = shorten(instance.cloud_state);
    instance.addresses.retain(|it| it.address.len() <= LONGEST_DNS_NAME);
    instance.addresses.truncate(100);
    instance.provider_status.iter_mut().for_each(drop_nulls);
    instance.provider_status.take_if(|status| status.to_string().len() > MOST_BYTES);
    Ok(Found::Instance(instance))
}

fn keep_storable(entries: &mut BTreeMap<String, String>, is_value: impl Fn(&str) -> bool) {
    let mut bytes = 0;
    entries.retain(|key, value| {
        let with_it = bytes + key.len() + value.len();
        let is_kept = with_it <= MOST_BYTES
            && is_key(key)
            && is_value(value)
            && !key.starts_with("millwright.dev/");
        if is_kept {
            bytes = with_it;
        }
        is_kept
    });
}

/// The entries of `wanted` that `has` lacks.
fn lacking(
    mut wanted: BTreeMap<String, String>,
    has: Option<&BTreeMap<String, String>>,
) -> BTreeMap<String, String> {
    wanted.retain(|key, value| has.and_then(|has| has.get(key)) != Some(value));
    wanted
}

impl Planner<'_> {
    /// Stores the checkpoint, the provider ID and the instance's labels, in one write.
    pub(super) fn require_reply_stored(&mut self) -> Flow<()> {
        let stored = self.record.as_ref().map_or("", |record| &record.checkpoint);
        self.memory.calls.checkpoint_stored(stored);
        let metadata = self.memory.calls.details().map(Details::metadata).unwrap_or_default();
        let record = self.record_with_reply(&metadata)?;

        let is_settled = matches!(record, Some(Record { state: State::Settled { .. }, .. }));
        let instance = self.memory.calls.instance().filter(|_| is_settled);
        let Metadata { mut labels, mut annotations, mut node_labels } =
            if is_settled { metadata } else { Metadata::default() };
        if let Some(instance) = instance {
            if !instance.cloud_state.is_empty() {
                annotations.insert(names::INSTANCE_STATE.into(), instance.cloud_state.clone());
            }
            annotations = lacking(annotations, self.machine.metadata.annotations.as_ref());
            labels = lacking(labels, self.machine.metadata.labels.as_ref());
            // The set would release a Machine that stopped matching, and make another, without end.
            labels.retain(|key, _| !self.seen.set.is_some_and(|set| set::selects_by(set, key)));
            node_labels = lacking(node_labels, Some(&self.machine.spec.metadata.labels));
        }
        if let Some(record) = record.as_ref().filter(|_| record != self.record) {
            annotations.insert(names::ATTEMPT.into(), record.encode());
        }
        let new_id = instance.and_then(|instance| instance.provider_id.as_ref());
        let new_id = new_id.filter(|_| self.machine.provider_id().is_none());
        if new_id.is_none() && [&labels, &annotations, &node_labels].iter().all(|m| m.is_empty()) {
            return Ok(());
        }

        let mut patch = json!({"metadata": {"labels": labels, "annotations": annotations}});
        if !node_labels.is_empty() {
            patch["spec"]["metadata"]["labels"] = json!(node_labels);
        }
        let mut events = Vec::new();
        if let Some(id) = new_id {
            patch["spec"]["providerID"] = json!(id.as_str());
            events.push(Event::normal("Create", format!("Its instance is {id}")));
            events.extend(record.as_ref().and_then(|r| r.fallback.as_ref()).map(fallback::event));
        }
        let is_restored =
            instance.and(self.record.as_ref()).is_some_and(|r| r.uid != self.machine.uid());
        if (new_id.is_some() || is_restored) && self.machine.annotation(FENCE).is_some() {
            patch["metadata"]["annotations"][FENCE] = json!(null);
            events.push(fence::ignored());
        }
        Err(self.patch(patch, events))
    }

    /// The record with the latest reply in it.
    fn record_with_reply(&self, metadata: &Metadata) -> Flow<Option<Record>> {
        let mut record = self.record.clone();
        let answer = self.memory.calls.answer().filter(|answer| answer.to.verb != Verb::Delete);
        if let Some((answer, instance)) = answer.zip(self.memory.calls.instance())
            && instance.provider_id.is_some()
            && !self.is_leftover(instance)
        {
            let is_synced =
                instance.setup_complete && matches!(answer.to.verb, Verb::Create | Verb::Update);
            let synced = is_synced.then_some(answer.to.desired);
            match &mut record {
                Some(Record { state: State::Settled { synced: stored, .. }, .. })
                    if self.is_confirmed() =>
                {
                    *stored = synced.or(*stored);
                }
                _ => {
                    let cloud = self.cloud()?;
                    let visible_by = self.visible_by(&cloud).filter(|time| self.now < *time);
                    // The next leader compares this time with its own clock, which may be ahead.
                    let visible_by = visible_by.map(|time| after(time, CLOCK_SKEW));
                    let state = State::Settled { visible_by, synced };
                    let join = self.join().cloned().or(self.presumed_join(&cloud.home.secrets));
                    let home = Some(cloud.home);
                    record = Some(Record { state, home, join, ..self.own_record() });
                }
            }
            if let Some(record) = &mut record {
                record.node_labels.extend(metadata.node_labels.keys().cloned());
            }
            if let Some(join) = record.as_mut().and_then(|record| record.join.as_mut()) {
                join.recipe.take_if(|_| is_synced);
                let runs = instance.state == InstanceState::Running
                    || (instance.state == InstanceState::Unknown && instance.setup_complete);
                join.running_since = join.running_since.or(runs.then_some(self.now));
            }
        }
        if let Some((record, checkpoint)) =
            record.as_mut().zip(self.memory.calls.unstored_checkpoint())
        {
            record.checkpoint.clone_from(checkpoint);
        }
        Ok(record)
    }

    /// Whether it is what an abandoned attempt left, and so not to be kept though it has an ID.
    fn is_leftover(&self, instance: &actuator_api::Instance) -> bool {
        matches!(self.state(), Some(State::Abandoned { .. }))
            && matches!(instance.state, InstanceState::Failed(_) | InstanceState::Deleting)
    }

    /// The instance's addresses, from the latest reply if that has any.
    pub(super) fn addresses(&self) -> Vec<NodeAddress> {
        match self.memory.calls.instance().filter(|instance| !instance.addresses.is_empty()) {
            Some(instance) => node_addresses(instance),
            None => self.machine.addresses().to_vec(),
        }
    }
}

pub(super) fn node_addresses(instance: &actuator_api::Instance) -> Vec<NodeAddress> {
    let stored = |it: &actuator_api::Address| NodeAddress {
        type_: it.kind.as_str().into(),
        address: canonical_address(&it.address),
    };
    instance.addresses.iter().map(stored).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_that_is_dropped_takes_no_room_from_those_after_it() {
        let entry = |key: &str, size| (key.to_owned(), "x".repeat(size));
        let mut entries = BTreeMap::from([
            entry("a", MOST_BYTES),
            entry("b b", MOST_BYTES / 2),
            entry("c", MOST_BYTES / 2),
        ]);
        keep_storable(&mut entries, |_| true);
        assert_eq!(Vec::from_iter(entries.into_keys()), ["c"]);
    }
}
