//! `hostSelector`: a label selector with the operators of Kubernetes' selector syntax.

use std::collections::BTreeMap;

use actuator_api::{
    Problems,
    names::{is_key, is_label_value},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HostSelector {
    /// Labels that a host must have.
    pub match_labels: BTreeMap<String, String>,
    /// Conditions that its labels must meet.
    pub match_expressions: Vec<Requirement>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Requirement {
    /// A label's key.
    pub key: String,
    /// `in`, `notin`, `=`, `==`, `!=`, `exists`, `!`, `gt` or `lt`, in any letter case.
    pub operator: String,
    /// What the label's value is compared with.
    pub values: Vec<String>,
}

enum Test<'a> {
    Among(&'a [String]),
    NotAmong(&'a [String]),
    Present,
    Missing,
    Above(i64),
    Below(i64),
}

impl Requirement {
    /// An error is the field at fault, and why.
    fn test(&self) -> Result<Test<'_>, (&'static str, &'static str)> {
        let number = |text: &str| text.parse().map_err(|_| ("values", "must be a whole number"));
        match (self.operator.to_lowercase().as_str(), &self.values[..]) {
            ("in", values @ [_, ..]) | ("=" | "==", values @ [_]) => Ok(Test::Among(values)),
            ("notin", values @ [_, ..]) | ("!=", values @ [_]) => Ok(Test::NotAmong(values)),
            ("exists", []) => Ok(Test::Present),
            ("!" | "doesnotexist", []) => Ok(Test::Missing),
            ("gt", [value]) => number(value).map(Test::Above),
            ("lt", [value]) => number(value).map(Test::Below),
            ("in" | "notin", _) => Err(("values", "needs a value for this operator")),
            ("exists" | "!" | "doesnotexist", _) => {
                Err(("values", "must be empty for this operator"))
            }
            ("=" | "==" | "!=" | "gt" | "lt", _) => {
                Err(("values", "needs exactly one value for this operator"))
            }
            _ => Err(("operator", "must be in, notin, =, ==, !=, exists, !, gt or lt")),
        }
    }

    fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        let value = labels.get(&self.key);
        let number = value.and_then(|value| value.parse::<i64>().ok());
        self.test().is_ok_and(|test| match test {
            Test::Among(values) => value.is_some_and(|value| values.contains(value)),
            Test::NotAmong(values) => value.is_none_or(|value| !values.contains(value)),
            Test::Present => value.is_some(),
            Test::Missing => value.is_none(),
            Test::Above(bound) => number.is_some_and(|number| number > bound),
            Test::Below(bound) => number.is_some_and(|number| number < bound),
        })
    }
}

impl HostSelector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| requirement.matches(labels))
    }

    pub fn check(&self, problems: &mut Problems) {
        for (key, value) in &self.match_labels {
            if !is_key(key) || !is_label_value(value) {
                let why = format!("no host can have the label {key:?} with the value {value:?}");
                problems.error("hostSelector.matchLabels", why);
            }
        }
        for (index, requirement) in self.match_expressions.iter().enumerate() {
            let path = |field| format!("hostSelector.matchExpressions[{index}].{field}");
            if !is_key(&requirement.key) {
                problems.error(path("key"), format!("{:?} is not a label's key", requirement.key));
            }
            if let Err((field, why)) = requirement.test() {
                problems.error(path(field), why);
            } else if let Some(value) =
                requirement.values.iter().find(|value| !is_label_value(value))
            {
                problems.error(path("values"), format!("{value:?} is not a label's value"));
            }
        }
    }
}
