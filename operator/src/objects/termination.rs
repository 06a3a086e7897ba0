//! The handler on each spot instance, and the health check that acts on what it reports.

use super::{
    Object, label,
    pods::{PodBuilder, selector},
};
use crate::k8s::*;

const NAME: &str = "machine-api-termination-handler";
const COMPONENT: &str = "termination-handler";
const INTERRUPTIBLE: &str = "machine.openshift.io/interruptible-instance";

pub(super) fn objects(image: &str) -> [Object; 2] {
    let mut pod = PodBuilder::new(COMPONENT, image, "millwright-termination-handler");
    pod.give_api_token();
    pod.set_env_from("NODE_NAME", "spec.nodeName");
    pod.container.args = Some(vec![COMPONENT.into()]);
    pod.spec.node_selector.get_or_insert_default().extend(label(INTERRUPTIBLE, ""));

    let notice = build!(UnhealthyCondition { type_: "Terminating", status: "True", timeout: "0s" });
    let spec = build!(MachineHealthCheckSpec {
        selector: selector(INTERRUPTIBLE, ""),
        unhealthy_conditions: vec![notice],
        // The cloud takes the instances whether or not we hold back.
        max_unhealthy: IntOrString::String("100%".into()),
        // Slow starts are not this check's business.
        node_startup_timeout: "0",
    });
    let check = Object::new(NAME, build!(MachineHealthCheck { spec })).part_of(COMPONENT);
    // The handler needs its node's network, since pod networks are kept from the metadata service.
    [pod.daemon_set(NAME), check]
}
