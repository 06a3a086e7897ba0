//! Label selectors, checked.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    Resource, ResourceExt,
    core::{Expression, Selector, SelectorExt},
};

use crate::names::{is_key, is_label_value};

/// A `spec.selector`, or what is wrong with it.
pub fn read(selector: &LabelSelector) -> Result<Selector, String> {
    read_at("spec.selector", selector)
}

/// The same for the selector in another field.
pub fn read_at(field: &str, selector: &LabelSelector) -> Result<Selector, String> {
    let selector = Selector::try_from(selector.clone())
        .map_err(|error| format!("{field}.matchExpressions: {}", error.0))?;
    match selector.clone().into_iter().find(|expression| !is_well_formed(expression)) {
        Some(bad) => Err(format!(
            "{field}: {:?} is not made of legal label keys and values",
            bad.to_string()
        )),
        None => Ok(selector),
    }
}

/// One that cannot be read selects nothing.
pub fn selects(selector: &LabelSelector, object: &impl Resource) -> bool {
    Selector::try_from(selector.clone()).is_ok_and(|selector| selector.matches(object.labels()))
}

/// The selector goes into a query, where a stray comma or bracket would change its meaning.
fn is_well_formed(expression: &Expression) -> bool {
    match expression {
        Expression::In(key, values) | Expression::NotIn(key, values) => {
            is_key(key) && !values.is_empty() && values.iter().all(|value| is_label_value(value))
        }
        Expression::Equal(key, value) | Expression::NotEqual(key, value) => {
            is_key(key) && is_label_value(value)
        }
        Expression::Exists(key) | Expression::DoesNotExist(key) => is_key(key),
    }
}
