//! Builds JSON's values within the limits of depth and memory, which `Value`'s own reader lacks.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::{
    Document, Fault, MAX_DEPTH,
    allowance::{Allowance, key_weight, own_weight},
    too_deep,
};

/// JSON values may follow each other with no `---`.
pub(super) fn documents(text: &str, allowance: &mut Allowance) -> Result<Vec<Document>, Fault> {
    let mut documents = Vec::new();
    let mut line = 1;
    let mut rest = text;
    while !rest.is_empty() {
        let mut parser = serde_json::Deserializer::from_str(rest);
        let value = Builder { allowance, depth: 0 }.deserialize(&mut parser).map_err(|error| {
            let why = error.to_string().split(" at line ").next().unwrap_or_default().into();
            Fault { line: line + error.line().saturating_sub(1), why }
        })?;
        let next = rest[parser.into_iter::<IgnoredAny>().byte_offset()..].trim_ascii_start();
        let blank = rest.len() - rest.trim_ascii_start().len();
        documents.push(Document { line: line + rest[..blank].matches('\n').count(), value });
        line += rest[..rest.len() - next.len()].matches('\n').count();
        rest = next;
    }
    Ok(documents)
}

/// Builds one value, inside `depth` lists and objects.
struct Builder<'a> {
    allowance: &'a mut Allowance,
    depth: usize,
}

impl Builder<'_> {
    fn inner(&mut self) -> Builder<'_> {
        Builder { allowance: self.allowance, depth: self.depth + 1 }
    }

    fn require_room_to_nest<E: Error>(&self) -> Result<(), E> {
        if self.depth == MAX_DEPTH { Err(E::custom(too_deep(0).why)) } else { Ok(()) }
    }

    fn finish<E: Error>(self, value: impl Into<Value>) -> Result<Value, E> {
        let value = value.into();
        self.allowance.spend(own_weight(&value)).map_err(E::custom)?;
        Ok(value)
    }
}

impl<'de> DeserializeSeed<'de> for Builder<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Builder<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        self.finish(())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Value, E> {
        self.finish(value)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Value, E> {
        self.finish(value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Value, E> {
        self.finish(value)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Value, E> {
        self.finish(value)
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<Value, E> {
        self.finish(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Value, A::Error> {
        self.require_room_to_nest()?;
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self.inner())? {
            items.push(item);
        }
        self.finish(items)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Value, A::Error> {
        self.require_room_to_nest()?;
        let mut fields = Map::new();
        while let Some(key) = object.next_key::<String>()? {
            self.allowance.spend(key_weight(&key)).map_err(Error::custom)?;
            fields.insert(key, object.next_value_seed(self.inner())?);
        }
        self.finish(fields)
    }
}
