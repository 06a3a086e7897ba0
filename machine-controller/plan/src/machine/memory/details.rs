//! The parts of a reply that are only copied to the Machine.
//!
//! They are kept so that they can be put back if an edit drops them. That is for the Machine's whole life,
//! so they are kept as text, which takes less memory than maps do.

use std::{collections::BTreeMap, mem::take};

use actuator_api::Instance;
use machine_api::RawJson;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug)]
pub(in crate::machine) struct Details {
    /// The JSON of a [`Metadata`].
    metadata: Box<str>,
    provider_status: Option<RawJson>,
}

/// What the provider wants on the Machine and on its Node.
#[derive(Default, Deserialize, Serialize)]
pub(in crate::machine) struct Metadata {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub node_labels: BTreeMap<String, String>,
}

impl Details {
    pub(super) fn take_from(instance: &mut Instance) -> Self {
        let (metadata, status) = take_details(instance);
        Self {
            metadata: serde_json::to_string(&metadata).unwrap_or_default().as_str().into(),
            provider_status: status.as_ref().map(RawJson::from),
        }
    }

    pub fn metadata(&self) -> Metadata {
        serde_json::from_str(&self.metadata).unwrap_or_default()
    }

    pub fn provider_status(&self) -> Option<Value> {
        self.provider_status.as_ref()?.to_value()
    }
}

/// All that the planners read of a listing's row.
pub fn without_details(mut instance: Instance) -> Instance {
    take_details(&mut instance);
    instance
}

fn take_details(instance: &mut Instance) -> (Metadata, Option<Value>) {
    let metadata = Metadata {
        labels: take(&mut instance.labels),
        annotations: take(&mut instance.annotations),
        node_labels: take(&mut instance.node_labels),
    };
    (metadata, instance.provider_status.take())
}
