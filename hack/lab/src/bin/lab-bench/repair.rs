//! The cost of each Machine that a health check replaces, one after another.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::api::name;
use crate::fleet::Fleet;
use crate::manifests::FAULT;
use crate::rig::Cost;

const REPAIRS: usize = 5;

pub async fn measure(fleet: &mut Fleet) -> Result<Vec<Cost>> {
    let mut nodes = fleet.nodes.all();
    nodes.truncate(REPAIRS);
    // The check's timeout has passed already. kubemark would undo a change to Ready, but leaves this.
    let since = Timestamp::now() - Duration::from_secs(3600);
    let fault = json!({"type": FAULT, "status": "True", "lastTransitionTime": since});
    let patch = json!({"status": {"conditions": [fault]}});
    let repairs = async |fleet: &mut Fleet| {
        for node in nodes.iter().map(name) {
            fleet.rig.objects("nodes").report(node, &patch).await?;
            let is_another = |machine: &Value| machine["status"]["nodeRef"]["name"] != node;
            fleet.until_in_service("a repair", is_another).await?;
        }
        Ok(())
    };
    fleet.cost_for_each(&nodes, repairs).await
}
