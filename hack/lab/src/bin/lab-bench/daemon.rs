//! Plays machine-config-daemon, since hollow Nodes have no disk. A reboot takes no time.

use serde_json::{Value, json};

use crate::manifests::CONFIG_API;

fn key(name: &str) -> String {
    format!("{CONFIG_API}/{name}")
}

fn annotation<'a>(node: &'a Value, name: &str) -> &'a str {
    node["metadata"]["annotations"][key(name)].as_str().unwrap_or_default()
}

/// The annotations of a Node that booted with `config`.
pub fn born_with(config: &str) -> Value {
    json!({key("state"): "Done", key("currentConfig"): config, key("desiredConfig"): config})
}

/// Whether the Node has `config` and is in service.
pub fn is_done(node: &Value, config: &str) -> bool {
    annotation(node, "state") == "Done"
        && annotation(node, "currentConfig") == config
        && annotation(node, "desiredDrain") == annotation(node, "lastAppliedDrain")
        && node["spec"]["unschedulable"] != true
}

/// The annotations that the Node's daemon writes next, if any. A new Node boots with `served`.
pub fn next_report(node: &Value, served: &str) -> Option<Value> {
    let desired = annotation(node, "desiredConfig");
    let drain = format!("drain-{desired}");
    if annotation(node, "state").is_empty() {
        Some(born_with(served))
    } else if desired == annotation(node, "currentConfig") {
        None
    } else if annotation(node, "lastAppliedDrain") == drain {
        let mut report = born_with(desired);
        report[key("desiredDrain")] = json!(format!("uncordon-{desired}"));
        Some(report)
    } else {
        let is_asked = annotation(node, "desiredDrain") == drain;
        (!is_asked).then(|| json!({key("state"): "Working", key("desiredDrain"): drain}))
    }
}
