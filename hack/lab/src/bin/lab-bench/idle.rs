//! The cost of a fleet at rest, whose Nodes have real-sized statuses and report as real kubelets do.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use crate::api::{many, name};
use crate::programs::PROVIDER;
use crate::rig::Rig;
use crate::{kubelet, resync, row};

pub async fn measure(rig: &mut Rig) -> Result<()> {
    // The controller must restart to get its default resync period, and the set-up is quicker without either.
    rig.controller.stop();
    rig.config_controller.stop();
    let set_up = Timestamp::now();
    let nodes = rig.objects("nodes");
    let names = Vec::from_iter(nodes.list(0).await?.iter().map(|node| name(node).to_owned()));
    let count = u32::try_from(names.len())?;
    many(count, async |n| nodes.report(&names[n as usize], &kubelet::full_status(n)).await).await?;
    let kilobytes = nodes.get(&names[0]).await?.to_string().len() as f64 / 1e3;
    println!("\n{count} idle Nodes of {kilobytes:.1} kB each");
    rig.start_config_controller()?;
    rig.start_controller(&[]).await?;
    rig.at_rest().await?;
    resync::wait_for_whole_period().await;

    let (began, since, before) = (Instant::now(), Timestamp::now(), rig.meters()?);
    let mut reports = 0;
    for node in &names {
        let due = kubelet::REPORT_PERIOD * reports / count;
        if due >= resync::PERIOD {
            break;
        }
        sleep_until(began + due).await;
        nodes.report(node, &kubelet::heartbeat()).await?;
        reports += 1;
    }
    sleep_until(began + resync::PERIOD).await;
    let (seconds, costs) = (began.elapsed().as_secs_f64(), rig.cost_since(&before, 1)?);

    let mut writes = rig.cluster.audit()?;
    writes.retain(|request| request.is_write() && request.time >= set_up);
    let undone = writes.iter().find(|it| it.user == PROVIDER && it.resource == "nodes");
    ensure!(undone.is_none(), "kubemark has rewritten an idle Node: {undone:?}");
    row("idle", format!("{reports} status reports in {seconds:.0} s"));
    for (cost, program) in costs.iter().zip([&rig.controller, &rig.config_controller]) {
        let writes = writes.iter().filter(|it| it.user == cost.program && it.time >= since).count();
        let share = cost.cpu_seconds / seconds * 100.0;
        let (read, usage) = (cost.bytes_read / 1e3, program.usage()?);
        let memory = format!("{:.1} MiB, peak {:.1}", usage.mebibytes, usage.peak_mebibytes);
        let figures =
            format!("{writes} writes; {share:.2}% of a core; read {read:.0} kB; {memory}");
        row("", format!("{:<26} {figures}", cost.program));
    }
    Ok(())
}
