//! A copy of the admission policy that refuses to uninstall Millwright while Machines exist.
//!
//! A refused `kubectl delete -k deploy/` still deletes the policy that refused it, and so a second
//! try would go through. This copy is not in `deploy/`, and outlives the operator.

use actuator_api::manifest;
use machine_api::names::DEFAULT_NAMESPACE;
use serde::Deserialize;

use super::{MACHINE_API, Object};
use crate::k8s::*;

const SHIPPED: &str = include_str!("../../../deploy/guard.yaml");

pub(super) fn objects(namespace: &str) -> [Object; 2] {
    let shipped = manifest::parse(SHIPPED.as_bytes()).expect("deploy/guard.yaml is YAML");
    let mut policy =
        ValidatingAdmissionPolicySpec::deserialize(&shipped[0]["spec"]).expect("a policy");
    let rules = policy.match_constraints.iter_mut().flat_map(|it| &mut it.resource_rules).flatten();
    let names = rules.flat_map(|rule| &mut rule.resource_names).flatten();
    names.filter(|name| *name == DEFAULT_NAMESPACE).for_each(|name| *name = namespace.into());
    let mut binding =
        ValidatingAdmissionPolicyBindingSpec::deserialize(&shipped[1]["spec"]).expect("a binding");
    binding.param_ref.get_or_insert_default().namespace = Some(namespace.into());
    binding.policy_name = Some(MACHINE_API.into());
    [
        Object::new(MACHINE_API, build!(ValidatingAdmissionPolicy { spec: policy })),
        Object::new(MACHINE_API, build!(ValidatingAdmissionPolicyBinding { spec: binding })),
    ]
}
