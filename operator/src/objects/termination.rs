//! The handler on each spot instance, and the health check that acts on what it reports.

use serde_json::json;

use super::{Object, kinds, pods::Pod};

const NAME: &str = "machine-api-termination-handler";
const COMPONENT: &str = "termination-handler";
const INTERRUPTIBLE: &str = "machine.openshift.io/interruptible-instance";

pub(super) fn objects(image: &str) -> [Object; 2] {
    let mut pod = Pod::new(COMPONENT, image, "millwright-termination-handler");
    pod.give_api_token();
    pod.set_env_from("NODE_NAME", "spec.nodeName");
    pod.container["args"] = json!([COMPONENT]);
    pod.spec["nodeSelector"] = json!({INTERRUPTIBLE: ""});

    let check = json!({
        "selector": {"matchLabels": {INTERRUPTIBLE: ""}},
        "unhealthyConditions": [{"type": "Terminating", "status": "True", "timeout": "0s"}],
        // The cloud takes them whether or not we hold back, and slow starts are not this check's business.
        "maxUnhealthy": "100%",
        "nodeStartupTimeout": "0",
    });
    [
        // Pod networks are kept from the metadata service.
        pod.daemon_set(NAME),
        Object::new(kinds::HEALTH_CHECK, NAME, json!({"spec": check})).of(COMPONENT),
    ]
}
