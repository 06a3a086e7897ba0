//! A size, as Kubernetes writes it.

use actuator_api::spec::parse_quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("type" = ["string", "number"]))]
pub struct Quantity(Value);

impl Quantity {
    /// Rounded up. `None` unless it is a quantity from zero to 2^62.
    pub fn bytes(&self) -> Option<u64> {
        let text = self.0.as_str().map_or_else(|| self.0.to_string(), String::from);
        let bytes = parse_quantity(&text)?;
        (0.0..=2_f64.powi(62)).contains(&bytes).then_some(bytes.ceil() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(value: impl Into<Value>) -> Option<u64> {
        Quantity(value.into()).bytes()
    }

    #[test]
    fn every_spelling_of_a_size_is_that_size() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..500 {
            let n = rng.u64(..100_000);
            assert_eq!(bytes(format!("{n}Gi")), Some(n << 30));
            assert_eq!(bytes(format!("{n}.5Mi")), Some((n << 20) + (1 << 19)));
            assert_eq!(bytes(format!("{n}.1G")), Some(n * 1_000_000_000 + 100_000_000));
            assert_eq!([bytes(format!("{n}e3")), bytes(n * 1000)], [Some(n * 1000); 2]);
        }
        assert_eq!(["", "Gi", "20GB", "-1Gi", "inf", "NaN", "9Ei"].map(bytes), [None; 7]);
    }
}
