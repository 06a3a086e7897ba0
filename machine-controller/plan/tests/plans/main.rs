//! The planners' tests: pure, seeded, and in virtual time.

mod admission;
mod admission_control_plane;
mod admission_properties;
mod admission_refusals;
mod admission_warnings;
mod can_launch;
mod capacity;
mod cluster;
mod conditions;
mod deployment;
mod drain;
mod fallback;
mod fence;
mod fleet;
mod health;
mod join;
mod machine_scenarios;
mod model;
mod narrowing;
mod node;
mod pace;
mod propagation;
mod quorum;
mod record;
mod released;
mod replacement;
mod routing;
mod set_ownership;
mod set_properties;
mod set_scenarios;
mod shortage;
mod simulation;
mod tools;

use std::ops::Range;

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

/// The seeds below `count`, or those that a variable such as `SEEDS=7..8` names.
fn seeds(count: u64) -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return 0..count };
    let range = text.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    range.expect("SEEDS must be a range, such as 0..1000")
}

/// The time this many seconds into a test.
fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + seconds).expect("a time")
}

/// Through text, as from an API server.
fn object<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_str(&value.to_string()).expect("a well-formed object")
}

fn patched<T: Serialize + DeserializeOwned>(old: &T, patch: &Value) -> T {
    let mut value = serde_json::to_value(old).expect("JSON");
    json_patch::merge(&mut value, patch);
    object(value)
}
