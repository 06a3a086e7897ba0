//! Values that manifests write with or without quotes.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// A string for which a number or a boolean will do. Some of OpenShift's providers read their spec
/// as YAML, and so take `zone: 1` for `zone: "1"`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, derive_more::Deref)]
#[deref(forward)]
pub struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(match Value::deserialize(deserializer)? {
            Value::String(text) => text,
            scalar => scalar.to_string(),
        }))
    }
}

impl JsonSchema for Text {
    fn schema_name() -> Cow<'static, str> {
        "Text".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "number", "boolean"]})
    }
}

/// The value of a Kubernetes quantity, such as `20Gi`, `250m` or `25e-2`.
pub fn parse_quantity(text: &str) -> Option<f64> {
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    let digits = |unit| text.trim().strip_suffix(unit);
    let binary = BINARY
        .into_iter()
        .zip(1..)
        .find_map(|(unit, power)| Some(digits(unit)?.parse::<f64>().ok()? * 1024_f64.powi(power)));
    // Parsing the power of ten with the digits rounds once. Multiplying by it would round twice.
    let decimal =
        DECIMAL.into_iter().zip((-9..).step_by(3)).find_map(|(unit, power)| match power {
            0 => digits(unit)?.parse().ok(),
            _ => format!("{}e{power}", digits(unit)?).parse().ok(),
        });
    binary.or(decimal).filter(|number| number.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantity_is_read_however_kubernetes_spells_it() {
        assert_eq!(["0.25", "250m", "25e-2", "250000u"].map(parse_quantity), [Some(0.25); 4]);
        assert_eq!(["1Ki", "1.024k", " 1024 "].map(parse_quantity), [Some(1024.0); 3]);
        assert_eq!(["", "m", "inf", "NaN", "$1", "1e3k"].map(parse_quantity), [None; 6]);
    }
}
