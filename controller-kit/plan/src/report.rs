//! What an object's status needs.

use jiff::Timestamp;
use serde_json::Value;

use crate::Event;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// A merge patch for the status subresource, if anything has changed.
    pub patch: Option<Value>,
    /// To be recorded once the patch is made.
    pub events: Vec<Event>,
    /// Something that no status can say. It is recorded once, for as long as it stays the same.
    pub warning: Option<Event>,
    /// When the passing of time alone changes the status.
    pub again_at: Option<Timestamp>,
}

impl Report {
    /// For an object that could not be parsed.
    pub fn unreadable(why: &str) -> Self {
        Self { warning: Some(Event::unreadable(why)), ..Self::default() }
    }
}

impl From<Option<Value>> for Report {
    fn from(patch: Option<Value>) -> Self {
        Self { patch, ..Self::default() }
    }
}
