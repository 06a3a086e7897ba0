//! The cost of each Machine that a rollout replaces, one at a time.

use anyhow::Result;
use serde_json::json;

use crate::fleet::{Fleet, MEASURED};
use crate::rig::Cost;

pub async fn measure(fleet: &mut Fleet) -> Result<Vec<Cost>> {
    // Any number will do that no earlier rollout has used.
    let cores = fleet.neighbours + 2;
    let template = json!({"spec": {"providerSpec": {"value": {"numCores": cores}}}});
    let edit = json!({"spec": {"template": template}});
    let nodes = fleet.nodes.all();
    let rollout = async |fleet: &mut Fleet| {
        fleet.rig.objects("machinedeployments").patch(MEASURED, &edit).await?;
        fleet
            .until_in_service("the rollout", |machine| {
                machine["spec"]["providerSpec"]["value"]["numCores"] == cores
            })
            .await
    };
    fleet.cost_for_each(&nodes, rollout).await
}
