//! Conditions in OpenShift's form, which has a severity and no observed generation.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::shorten;

/// The type of the condition that an object has while something holds it up.
pub const WAITING: &str = "Waiting";

/// The reason and the message for a condition.
#[derive(Clone, Debug, PartialEq)]
pub struct Why {
    pub reason: &'static str,
    pub message: String,
}

impl Why {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

/// One fact about an object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What the fact is about.
    #[serde(rename = "type")]
    pub type_: String,
    /// True, False or Unknown.
    pub status: String,
    /// How much it matters that the status is not True: Error, Warning or Info.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub severity: String,
    /// When the status last changed.
    pub last_transition_time: Time,
    /// The cause, in one word.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The cause, for people.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

impl Condition {
    /// `None` is the status Unknown.
    pub fn new(type_: &str, holds: Option<bool>, now: Timestamp) -> Self {
        let (status, severity) = match holds {
            Some(true) => ("True", ""),
            Some(false) => ("False", "Warning"),
            None => ("Unknown", ""),
        };
        Self {
            type_: type_.into(),
            status: status.into(),
            severity: severity.into(),
            last_transition_time: Time(crate::time::whole_seconds(now)),
            reason: String::new(),
            message: String::new(),
        }
    }

    /// A long message is cut short.
    pub fn because(self, reason: &str, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: shorten(message.into()), ..self }
    }

    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}

/// An object's conditions, one of each type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    pub fn get(&self, type_: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.type_ == type_)
    }

    /// Adds or replaces a condition. Its time stands while its status does.
    pub fn set(&mut self, mut condition: Condition) {
        match self.0.iter_mut().find(|old| old.type_ == condition.type_) {
            Some(old) => {
                if old.status == condition.status {
                    condition.last_transition_time = old.last_transition_time.clone();
                }
                *old = condition;
            }
            None => self.0.push(condition),
        }
    }

    /// Sets or removes `Waiting`, from a reason and a message. Its time is when the present reason began.
    pub fn put_waiting(&mut self, why: Option<(&str, String)>, now: Timestamp) {
        let reason = why.as_ref().map(|(reason, _)| *reason);
        self.0.retain(|old| old.type_ != WAITING || Some(old.reason.as_str()) == reason);
        if let Some((reason, message)) = why {
            self.set(Condition::new(WAITING, Some(true), now).because(reason, message));
        }
    }

    /// Sets the condition of this type, or removes it.
    pub fn put(&mut self, type_: &str, condition: Option<Condition>) {
        match condition {
            Some(condition) => self.set(condition),
            None => self.0.retain(|condition| condition.type_ != type_),
        }
    }
}
