//! A string as OpenShift's OpenStack provider reads one.

use actuator_api::spec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

/// An empty tag stays in the defaulted spec, whereas an empty [`Text`] is left out.
pub type Tag = spec::Text;

// An empty one is unset, and is left out of the defaulted spec. A doc comment here would become
// each field's description in the schema.
#[derive(Clone, Default, Deserialize, JsonSchema, derive_more::Deref)]
#[serde(transparent)]
#[deref(forward)]
pub struct Text(spec::Text);

impl Text {
    pub fn given(&self) -> Option<&str> {
        Some(&*self.0).filter(|text| !text.is_empty())
    }

    pub fn or<'a>(&'a self, other: &'a Self) -> &'a Self {
        if self.is_empty() { other } else { self }
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.given().serialize(serializer)
    }
}
