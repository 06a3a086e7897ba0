//! The memory that files may take once they are read.
//!
//! A file's size alone does not bound it: the 7 bytes of `{"":0},` become a tree node of over 600.

use serde_json::Value;

/// Real manifests take up to 15 times their size.
const MOST_BYTES: usize = 384 * 1024 * 1024;

/// What is left. A command that keeps the objects of several files reads them all within one.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    /// `None` once it is overspent.
    left: Option<usize>,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { left: Some(MOST_BYTES) }
    }
}

impl Allowance {
    #[cfg(test)]
    fn of(bytes: usize) -> Self {
        Self { left: Some(bytes) }
    }

    pub(super) fn spend(&mut self, bytes: usize) -> Result<(), String> {
        self.left = self.left.and_then(|left| left.checked_sub(bytes));
        self.left.map(drop).ok_or_else(|| {
            let most = MOST_BYTES >> 20;
            format!("the input has too many values: they would take over {most} MiB of memory")
        })
    }

    pub(super) fn is_overspent(self) -> bool {
        self.left.is_none()
    }
}

/// A value's place in a list, which may have room for twice its items.
pub(super) const SLOT: usize = 2 * size_of::<Value>();
/// Even the smallest map allocates a whole tree node.
pub(super) const MAP: usize = 640;

/// A control character takes six bytes when the text is written out as JSON.
fn text_weight(text: &str) -> usize {
    text.len() + 5 * text.bytes().filter(|byte| byte.is_ascii_control() && *byte != b'\n').count()
}

pub(super) fn key_weight(key: &str) -> usize {
    size_of::<Value>() + text_weight(key)
}

/// About how much memory it takes, without its keys and the values inside it.
pub(super) fn own_weight(value: &Value) -> usize {
    SLOT + match value {
        Value::String(text) => text_weight(text),
        Value::Array(items) if !items.is_empty() => SLOT,
        Value::Object(fields) if !fields.is_empty() => MAP,
        _ => 0,
    }
}

/// About how much memory a copy of it takes.
pub(super) fn weight(value: &Value) -> usize {
    own_weight(value)
        + match value {
            Value::Array(items) => items.iter().map(weight).sum(),
            Value::Object(fields) => fields.iter().map(|(k, v)| key_weight(k) + weight(v)).sum(),
            _ => 0,
        }
}

#[cfg(test)]
mod tests {
    use super::{super::parse_within, *};

    #[test]
    fn whatever_takes_memory_is_counted_in_every_notation() {
        let long = "x".repeat(1000);
        // Each is what comes first, what is repeated, and what comes last.
        for (start, unit, end) in [
            (r#"{"a":["#, r#"{"":0},"#, "0]}"),
            (r#"{"a":["#, "[[0]],", "0]}"),
            (r#"{"a":["#, "0,", "0]}"),
            ("", r#"{"":0}"#, ""),
            ("a: [", "b: ,", "0]"),
            ("a: [", "0,", "0]"),
            ("", "---\n", ""),
            (&format!("a: &a {long}\nb: ["), "*a,", "0]"),
            (&format!("a: &a {long}\nb: ["), "&b [*a],", "0]"),
            (&format!("kind: {long}List\nitems: ["), "{},", "{}]"),
            (&format!("apiVersion: {long}\nkind: AList\nitems: ["), "{},", "{}]"),
        ] {
            let read = |count| {
                let text = format!("{start}{}{end}", unit.repeat(count));
                parse_within(text.as_bytes(), &mut Allowance::of(50_000))
            };
            assert!(read(2).is_ok(), "{unit}");
            let count = if start.len() > 1000 { 50 } else { 1000 };
            let error = read(count).unwrap_err().to_string();
            assert!(error.starts_with("line ") && error.contains("too many values"), "{error}");
        }
    }

    #[test]
    fn files_that_share_an_allowance_add_up_and_flow_yaml_is_counted_once() {
        let text = br#"{"a": {"b": 1}, c: 2}"#;
        let mut allowance = Allowance::of(2000);
        assert!(parse_within(text, &mut allowance).is_ok());
        assert!(parse_within(text, &mut allowance).is_err());
    }
}
