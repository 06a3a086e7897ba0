//! The cost of each Node that a pool drains and updates, one at a time.

use anyhow::Result;

use crate::fleet::{Fleet, MEASURED};
use crate::manifests;
use crate::rig::Cost;

pub async fn measure(fleet: &mut Fleet) -> Result<Vec<Cost>> {
    let edit = manifests::machine_config(MEASURED, &format!("data:,{}", fleet.neighbours));
    let (nodes, old) = (fleet.nodes.all(), fleet.config.clone());
    let update = async |fleet: &mut Fleet| {
        fleet.rig.objects("machineconfigs").patch(MEASURED, &edit).await?;
        fleet.config = fleet.rendered(MEASURED, &old).await?;
        fleet.until_in_service("the pool's update", |_| true).await
    };
    let costs = fleet.cost_for_each(&nodes, update).await?;
    if fleet.is_shared {
        // The pool has gone on to the neighbours, which have no daemons.
        fleet.give_neighbours(&fleet.config.clone()).await?;
    }
    Ok(costs)
}
