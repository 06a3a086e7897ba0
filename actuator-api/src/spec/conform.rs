//! Bends JSON to a schema the way Go's decoder would, and reports what does not fit.

use serde_json::{Map, Number, Value};

use super::{Findings, member};

/// The `value` at `path`, with keys spelt as the schema has them, and without nulls, unknown fields or values of the
/// wrong type. `None` if nothing of it fits.
pub(super) fn at(path: &str, value: Value, schema: &Value, found: &mut Findings) -> Option<Value> {
    if value.is_null() {
        return None;
    }
    let value = match value {
        Value::Number(number) => Value::Number(whole_number(number)),
        other => other,
    };
    let forms = forms(schema);
    let fitting: Vec<&Value> = forms.iter().copied().filter(|form| fits(&value, form)).collect();
    let Some(form) = fitting.first() else {
        found.refuse(path, wrong_type(&value, &forms));
        return None;
    };
    match value {
        Value::Object(fields) => Some(Value::Object(object(path, fields, form, found))),
        Value::Array(items) => {
            let items = items.into_iter().enumerate().filter_map(|(index, item)| {
                Some((index, at(&format!("{path}[{index}]"), item, &form["items"], found)?))
            });
            let (kept, items): (Vec<usize>, Vec<Value>) = items.unzip();
            found.gaps.keep(path, kept);
            Some(items.into())
        }
        Value::String(text) => string(path, text, &fitting, found),
        Value::Number(_) => number(path, value, form, found),
        _ => Some(value),
    }
}

fn object(
    path: &str,
    fields: Map<String, Value>,
    schema: &Value,
    found: &mut Findings,
) -> Map<String, Value> {
    // The API server sorts keys, and of two spellings Go keeps the later.
    let mut fields: Vec<(String, Value)> = fields.into_iter().collect();
    fields.sort_by(|a, b| a.0.cmp(&b.0));

    let known = schema["properties"].as_object();
    let is_map = known.is_none() || schema["additionalProperties"].is_object();
    let mut conformed = Map::new();
    for (key, value) in fields {
        let here = member(path, &key);
        let property = known.and_then(|known| {
            known
                .get_key_value(&key)
                .or_else(|| known.iter().find(|(name, _)| name.eq_ignore_ascii_case(&key)))
        });
        match property {
            Some((name, property)) => {
                let Some(value) = at(&here, value, property, found) else { continue };
                if conformed.insert(name.clone(), value).is_some() {
                    found
                        .problems
                        .warn(here, "is also given in another letter case; this one counts");
                }
            }
            None if is_map => {
                let entry = &schema["additionalProperties"];
                // In a map of strings Go keeps a key whose value is null.
                let value = if value.is_null() && types(entry).contains(&"string") {
                    "".into()
                } else {
                    value
                };
                conformed.extend(at(&here, value, entry, found).map(|value| (key, value)));
            }
            None if value.is_null() => {}
            None => {
                let names = known.into_iter().flat_map(Map::keys).map(String::as_str);
                let hint = found.has_room_for_hints().then(|| nearest(&key, names)).flatten();
                let hint = hint.map(|name| format!("; did you mean {name}?"));
                found.problems.warn(here, format!("unknown field{}", hint.unwrap_or_default()));
            }
        }
    }
    conformed
}

fn string(path: &str, text: String, forms: &[&Value], found: &mut Findings) -> Option<Value> {
    let mut legal = Vec::new();
    for form in forms {
        match (form["enum"].as_array(), form["const"].as_str()) {
            (Some(values), _) => legal.extend(values.iter().filter_map(Value::as_str)),
            (None, Some(value)) => legal.push(value),
            (None, None) => return Some(text.into()),
        }
    }
    if legal.contains(&text.as_str()) {
        return Some(text.into());
    }
    // Go's enums are strings, whose zero value means unset.
    if !text.is_empty() {
        legal.retain(|value| !value.is_empty());
        let hint = found.has_room_for_hints().then(|| nearest(&text, legal.iter().copied()));
        let hint = hint.flatten().map(|v| format!("; did you mean {v}?"));
        let legal = legal.join(", ");
        let hint = hint.unwrap_or_default();
        found.refuse(path, format!("{text:?} is not one of {legal}{hint}"));
    }
    None
}

fn number(path: &str, value: Value, schema: &Value, found: &mut Findings) -> Option<Value> {
    // The schema bounds narrower integers itself, but gives these only a format.
    let (lowest, highest): (Value, Value) = match schema["format"].as_str() {
        Some("int32") => (i32::MIN.into(), i32::MAX.into()),
        Some("uint32") => (0.into(), u32::MAX.into()),
        _ => Default::default(),
    };
    let least = schema.get("minimum").unwrap_or(&lowest);
    let most = schema.get("maximum").unwrap_or(&highest);
    let number = value.as_f64();
    if least.is_number() && number < least.as_f64() {
        found.refuse(path, format!("is {value}; the least allowed is {least}"));
    } else if most.is_number() && number > most.as_f64() {
        found.refuse(path, format!("is {value}; the most allowed is {most}"));
    } else {
        return Some(value);
    }
    None
}

/// kubectl sends YAML's `2.0` and `1e3` as integers.
pub(crate) fn whole_number(number: Number) -> Number {
    match number.as_f64() {
        Some(float) if number.is_f64() && float.fract() == 0.0 && float.abs() < 9e15 => {
            (float as i64).into()
        }
        _ => number,
    }
}

/// The alternatives that a schema allows.
fn forms(schema: &Value) -> Vec<&Value> {
    match schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
        Some(alternatives) if schema["properties"].is_null() => {
            alternatives.iter().flat_map(forms).collect()
        }
        _ => vec![schema],
    }
}

fn types(form: &Value) -> Vec<&str> {
    match &form["type"] {
        Value::Array(names) => names.iter().filter_map(Value::as_str).collect(),
        name => name.as_str().into_iter().collect(),
    }
}

fn fits(value: &Value, form: &Value) -> bool {
    let types = types(form);
    types.is_empty()
        || types.iter().any(|name| match *name {
            "object" => value.is_object(),
            "array" => value.is_array(),
            "string" => value.is_string(),
            "boolean" => value.is_boolean(),
            "integer" => value.is_i64() || value.is_u64(),
            "number" => value.is_number(),
            _ => false,
        })
}

fn wrong_type(value: &Value, forms: &[&Value]) -> String {
    let mut wanted: Vec<&str> = forms
        .iter()
        .flat_map(|form| types(form))
        .filter_map(|name| match name {
            "object" => Some("an object"),
            "array" => Some("a list"),
            "string" => Some("a string"),
            "boolean" => Some("true or false"),
            "integer" => Some("a whole number"),
            "number" => Some("a number"),
            _ => None,
        })
        .collect();
    wanted.dedup();
    let hint = match value {
        Value::Number(_) | Value::Bool(_) if wanted.contains(&"a string") => "; put it in quotes",
        Value::String(text)
            if serde_json::from_str(text).is_ok_and(|bare: Value| {
                (bare.is_number() || bare.is_boolean()) && forms.iter().any(|f| fits(&bare, f))
            }) =>
        {
            "; remove the quotes"
        }
        _ => "",
    };
    format!("expected {}, found {}{hint}", wanted.join(" or "), describe(value))
}

pub(super) fn describe(value: &Value) -> String {
    match value {
        Value::Object(_) => "an object".into(),
        Value::Array(_) => "a list".into(),
        Value::String(text) if text.len() > 40 => "a string".into(),
        scalar => scalar.to_string(),
    }
}

/// The known name that `given` is most likely a slip for.
fn nearest<'a>(given: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_NAME: usize = 100;
    if given.len() > LONGEST_NAME {
        return None;
    }
    let given = given.to_lowercase();
    known
        .map(|name| {
            let lower = name.to_lowercase();
            let is_start = given.len() >= 4 && lower.starts_with(&given);
            let likeness = strsim::normalized_damerau_levenshtein(&given, &lower);
            (name, if is_start { likeness.max(0.6) } else { likeness })
        })
        .filter(|(_, likeness)| *likeness >= 0.6)
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .map(|(name, _)| name)
}
