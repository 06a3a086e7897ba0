//! The cost of one edit of a Machine's annotation, among ever more sets and health checks.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use tokio::time::sleep;

use crate::api::name;
use crate::rig::{self, Rig};
use crate::{Options, manifests};

const MACHINES_A_SET: u32 = 3;
const SETS_A_CHECK: u32 = 3;
const EDITS: u32 = 15;
/// Longer than the controller's debounce, which would fold several edits into one pass.
const BETWEEN_EDITS: Duration = Duration::from_millis(800);

pub async fn measure(options: &Options) -> Result<()> {
    let mut rig = Rig::start(options.cluster(false).await?).await?;
    let group = |check: u32| format!("group-{check}");
    let mut baseline = None;
    let mut made = 0;
    for &sets in &options.sets {
        let checks = sets.div_ceil(SETS_A_CHECK);
        println!("\nEach edit of a Machine, with {sets} sets and {checks} health checks");
        for number in made..sets {
            let group = group(number / SETS_A_CHECK);
            let set = manifests::machine_set(&format!("set-{number}"), &group, MACHINES_A_SET);
            rig.objects("machinesets").create(&set).await?;
        }
        rig.until_ready("machinesets", sets * MACHINES_A_SET).await?;
        for group in (made.div_ceil(SETS_A_CHECK)..checks).map(group) {
            let check = manifests::health_check(&group, &manifests::in_group(&group));
            rig.objects("machinehealthchecks").create(&check).await?;
        }
        made = sets;

        let machines = rig.objects("machines");
        let some = machines.list(EDITS).await?;
        let before = rig.at_rest().await?;
        for (number, machine) in (0..EDITS).zip(some.iter().cycle()) {
            let note = json!({"bench.millwright.dev/edit": format!("{sets}-{number}")});
            machines.patch(name(machine), &json!({"metadata": {"annotations": note}})).await?;
            sleep(BETWEEN_EDITS).await;
        }
        rig.at_rest().await?;
        let costs = rig.cost_since(&before, EDITS)?;
        rig::show("edit", &costs, baseline.as_deref());
        baseline.get_or_insert(costs);
    }
    Ok(())
}
