//! The conditions of a v1alpha1 check that lists none of its own.

use std::{collections::BTreeMap, time::Duration};

use actuator_api::manifest;
use machine_api::health_check::v1alpha1::{CONFIG_MAP, CONFIG_MAP_KEY};
use serde_json::Value;

use super::policy::{Rule, STATUSES, duration};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// The ConfigMap's conditions, which take the place of the default.
pub(super) fn rules(data: Option<&BTreeMap<String, String>>) -> Result<Vec<Rule>, String> {
    let Some(data) = data else {
        let not_ready = |status: &str| Rule {
            type_: "Ready".into(),
            status: status.into(),
            timeout: DEFAULT_TIMEOUT,
        };
        return Ok(vec![not_ready("False"), not_ready("Unknown")]);
    };
    let text = data.get(CONFIG_MAP_KEY).ok_or_else(|| "is missing".to_owned());
    text.and_then(|text| parse(text))
        .map_err(|why| format!("ConfigMap {CONFIG_MAP}: data.{CONFIG_MAP_KEY}: {why}"))
}

fn parse(text: &str) -> Result<Vec<Rule>, String> {
    const SHAPE: &str = "it must list name, status and timeout for each of its items";
    // This opens a list under `items`, though not under another spelling.
    let found = manifest::parse(text.as_bytes()).map_err(|error| format!("{error}; {SHAPE}"))?;
    let items = found.iter().flat_map(|value| match field(value, "items") {
        Some(Value::Array(items)) => items.as_slice(),
        _ => std::slice::from_ref(value),
    });
    let rules = items
        .enumerate()
        .map(|(index, item)| rule(item).map_err(|why| format!("items[{index}].{why}")))
        .collect::<Result<Vec<_>, _>>()?;
    if rules.is_empty() { Err(format!("is empty; {SHAPE}")) } else { Ok(rules) }
}

/// In any letter case, as Go reads it.
fn field<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    let mut fields = object.as_object()?.iter();
    object.get(name).or_else(|| Some(fields.find(|(key, _)| key.eq_ignore_ascii_case(name))?.1))
}

fn rule(item: &Value) -> Result<Rule, String> {
    let text = |name| match field(item, name) {
        Some(Value::String(text)) if !text.trim().is_empty() => Ok(text.trim().to_owned()),
        // YAML takes `status: True` for a boolean, and `timeout: 0` for a number.
        Some(value @ (Value::Bool(_) | Value::Number(_))) => Ok(value.to_string()),
        _ => Err(format!("{name}: is missing, or is not text")),
    };
    let (type_, status) = (text("name")?, text("status")?);
    let known = STATUSES.into_iter().find(|known| known.eq_ignore_ascii_case(&status));
    let status =
        known.ok_or_else(|| format!("status: {status:?} is not True, False or Unknown"))?;
    Ok(Rule { type_, status: status.into(), timeout: duration("timeout", &text("timeout")?)? })
}
