//! A copy of the admission policy that refuses to uninstall Millwright while Machines exist.
//!
//! A refused `kubectl delete -k deploy/` still deletes the policy that refused it, and so a second
//! try would go through. This copy is not in `deploy/`, and outlives the operator.

use actuator_api::manifest;
use serde_json::json;

use super::{MACHINE_API, Object, kinds};

const SHIPPED: &str = include_str!("../../../deploy/guard.yaml");
const SHIPPED_NAMESPACE: &str = "openshift-machine-api";

pub(super) fn objects(namespace: &str) -> [Object; 2] {
    let shipped = manifest::parse(SHIPPED.as_bytes()).expect("deploy/guard.yaml is YAML");
    let [mut policy, mut binding] = [0, 1].map(|index| shipped[index]["spec"].clone());
    let namespaces = policy["matchConstraints"]["resourceRules"][0]["resourceNames"].as_array_mut();
    for name in namespaces.into_iter().flatten().filter(|name| **name == SHIPPED_NAMESPACE) {
        *name = namespace.into();
    }
    binding["paramRef"]["namespace"] = namespace.into();
    binding["policyName"] = MACHINE_API.into();
    [
        Object::new(kinds::POLICY, MACHINE_API, json!({"spec": policy})),
        Object::new(kinds::POLICY_BINDING, MACHINE_API, json!({"spec": binding})),
    ]
}
