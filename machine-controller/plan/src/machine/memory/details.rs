//! The parts of a reply that are only copied to the Machine.
//!
//! They are kept so that they can be put back if an edit drops them. That is for the Machine's whole life,
//! so they are kept as text, which takes a fifth of the memory.

use std::{collections::BTreeMap, mem::take};

use actuator_api::Instance;
use machine_api::RawJson;
use serde_json::Value;

#[derive(Clone, Debug)]
pub(in crate::machine) struct Details {
    /// The JSON of [`Self::metadata`].
    metadata: Box<str>,
    provider_status: Option<RawJson>,
}

impl Details {
    pub(super) fn take_from(instance: &mut Instance) -> Self {
        let maps = [&mut instance.labels, &mut instance.annotations, &mut instance.node_labels];
        Self {
            metadata: serde_json::to_string(&maps.map(take)).unwrap_or_default().as_str().into(),
            provider_status: instance.provider_status.take().as_ref().map(RawJson::from),
        }
    }

    /// The Machine's labels, its annotations, and its Node's labels.
    pub fn metadata(&self) -> [BTreeMap<String, String>; 3] {
        serde_json::from_str(&self.metadata).unwrap_or_default()
    }

    pub fn provider_status(&self) -> Option<Value> {
        self.provider_status.as_ref()?.to_value()
    }
}

/// All that the planners read of a listing's row.
pub fn without_details(mut instance: Instance) -> Instance {
    (instance.labels, instance.annotations, instance.node_labels) = Default::default();
    Instance { provider_status: None, ..instance }
}
