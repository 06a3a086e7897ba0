//! A MachineSet's scale-up, rest and scale-down.
//!
//! ```text
//! floor ─> empty ─> 0 → N ─> idle ─> N → 0        each contender on a control plane of its own
//! ```

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use lab::Cluster;
use lab::audit::Request;
use serde_json::json;
use tokio::time::sleep;

use crate::api::Objects;
use crate::contender::{Contender, USER};
use crate::meter::{self, Usage};
use crate::{Options, Scenario, floor, resync, row};

const POLL: Duration = Duration::from_millis(250);
/// A phase is over once the controllers have written nothing for this long, Leases aside.
const QUIET: Duration = Duration::from_secs(3);
const DEADLINE: Duration = Duration::from_secs(3600);

struct Run<'a> {
    cluster: &'a Cluster,
    contender: Contender,
    machines: u32,
    floor: Duration,
}

/// The meters at the start of a phase.
struct Mark {
    time: Timestamp,
    usage: Usage,
    calls: usize,
}

pub async fn measure(options: &Options, machines: u32) -> Result<()> {
    println!("\n{machines} Machines");
    let floor = floor::measure(&options.cluster(true).await?, machines).await?;
    row("floor", format!("{:.1} s", floor.as_secs_f64()));
    let programs = options.contender.iter().map(Some);
    for program in programs.chain(options.contender.is_empty().then_some(None)) {
        let cluster = options.cluster(true).await?;
        let contender = match program {
            Some(program) => Contender::start(&cluster, program).await?,
            None if options.attach => Contender::attach(&cluster).await?,
            None => Contender::millwright(&cluster).await?,
        };
        println!("\n{machines} Machines, {}", contender.name);
        measure_contender(&cluster, contender, machines, floor, options).await?;
    }
    Ok(())
}

async fn measure_contender(
    cluster: &Cluster,
    contender: Contender,
    count: u32,
    floor: Duration,
    options: &Options,
) -> Result<()> {
    let [sets, machines] = ["machinesets", "machines"].map(|p| Objects::of(cluster.client(), p));
    let mut set = contender.set.clone();
    let name = set["metadata"]["name"].as_str().context("the MachineSet has no name")?.to_owned();
    let mut run = Run { cluster, contender, machines: count, floor };
    sleep(QUIET).await;
    row("empty", format!("{:.1} MiB", run.mark()?.usage.mebibytes));

    let mark = run.mark()?;
    set["spec"]["replicas"] = json!(count);
    sets.create(&set).await?;
    // Listing the Machines over and over would load the API server more than a controller does.
    let counted = if options.until == "Running" { "readyReplicas" } else { "replicas" };
    run.until(async || Ok(sets.list(0).await?[0]["status"][counted] == count)).await?;
    run.until(async || {
        let all = machines.list(0).await?;
        let is_there = all.iter().all(|machine| machine["status"]["phase"] == *options.until);
        sleep(if is_there { Duration::ZERO } else { Duration::from_secs(1) }).await;
        Ok(is_there && all.len() == count as usize)
    })
    .await?;
    run.report(&format!("0 → {count}"), &mark).await?;

    // The scenario `idle` measures the same, on a larger fleet.
    if !options.no_idle && !options.runs(Scenario::Idle) {
        resync::wait_for_whole_period().await;
        let mark = run.mark()?;
        sleep(resync::PERIOD).await;
        run.report_idle(&mark)?;
    }

    let mark = run.mark()?;
    sets.patch(&name, &json!({"spec": {"replicas": 0}})).await?;
    run.until(async || Ok(machines.list(1).await?.is_empty())).await?;
    run.report(&format!("{count} → 0"), &mark).await
}

impl Run<'_> {
    fn mark(&self) -> Result<Mark> {
        Ok(Mark {
            time: Timestamp::now(),
            usage: meter::usage(&self.contender.pids)?,
            calls: self.contender.calls().map_or(0, |calls| calls.len()),
        })
    }

    async fn until(&mut self, is_done: impl AsyncFn() -> Result<bool>) -> Result<()> {
        let began = Instant::now();
        while !is_done().await? {
            self.contender.ensure_running()?;
            ensure!(began.elapsed() < DEADLINE, "the set is not there after {DEADLINE:?}");
            sleep(POLL).await;
        }
        Ok(())
    }

    fn requests_since(&self, mark: &Mark) -> Result<Vec<Request>> {
        let mut requests = self.cluster.audit()?;
        requests.retain(|r| r.user == USER && r.time >= mark.time && r.resource != "leases");
        Ok(requests)
    }

    /// The time ends at the last write to a Machine before all were seen to be there. The counts
    /// run on, to take in the Events that were queued.
    async fn report(&self, what: &str, mark: &Mark) -> Result<()> {
        let seen = Timestamp::now();
        let requests = loop {
            sleep(QUIET).await;
            let now = Timestamp::now();
            let requests = self.requests_since(mark)?;
            let is_quiet = !requests.iter().any(|r| r.is_write() && r.time + QUIET > now);
            if is_quiet || now > seen + 10 * QUIET {
                break requests;
            }
        };
        let (writes, reads): (Vec<_>, Vec<_>) = requests.iter().partition(|r| r.is_write());
        let last = writes.iter().rfind(|r| r.resource == "machines" && r.time <= seen);
        let last = last.with_context(|| format!("the user {USER} has written to no Machine"))?;
        let seconds = last.time.duration_since(mark.time).as_secs_f64();
        let usage = meter::usage(&self.contender.pids)?;
        let cpu = usage.cpu_seconds - mark.usage.cpu_seconds;
        let peak = usage.peak_mebibytes;
        let ratio = seconds / self.floor.as_secs_f64();
        row(
            what,
            format!("{seconds:.1} s, {ratio:.2}× the floor; CPU {cpu:.1} s; peak {peak:.1} MiB"),
        );
        self.show_each("writes", writes.into_iter().map(sort_of));
        self.show_each("reads", reads.into_iter().map(sort_of));
        if let Some(calls) = self.contender.calls() {
            self.show_each("calls", calls.into_iter().skip(mark.calls));
        }
        Ok(())
    }

    fn report_idle(&self, mark: &Mark) -> Result<()> {
        let writes = self.requests_since(mark)?.iter().filter(|r| r.is_write()).count();
        let usage = meter::usage(&self.contender.pids)?;
        let cpu = usage.cpu_seconds - mark.usage.cpu_seconds;
        let (seconds, memory) = (resync::PERIOD.as_secs(), usage.mebibytes);
        let calls = self.contender.calls().map(|calls| tally(calls.into_iter().skip(mark.calls)));
        let calls = calls.map(|calls| format!("; calls {calls:?}")).unwrap_or_default();
        row(
            "idle",
            format!("in {seconds} s: {writes} writes{calls}; CPU {cpu:.2} s; {memory:.1} MiB"),
        );
        Ok(())
    }

    fn show_each(&self, what: &str, items: impl Iterator<Item = String>) {
        let counts = tally(items);
        let machines = f64::from(self.machines);
        let parts: Vec<_> = counts.iter().map(|(sort, count)| format!("{sort} {count}")).collect();
        let each = f64::from(counts.values().sum::<u32>()) / machines;
        row("", format!("{each:.2} {what} a Machine: {}", parts.join(", ")));
    }
}

fn sort_of(request: &Request) -> String {
    let Request { verb, resource, subresource, code, .. } = request;
    let refused = if *code < 400 { String::new() } else { format!(" ({code})") };
    format!(
        "{verb} {resource}{}{subresource}{refused}",
        if subresource.is_empty() { "" } else { "/" }
    )
}

fn tally(items: impl Iterator<Item = String>) -> BTreeMap<String, u32> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}
