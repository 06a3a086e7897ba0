//! A control plane with kubemark and both controllers, and the meters on those controllers.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lab::{Cluster, Process};
use tokio::time::sleep;

use crate::api::Objects;
use crate::programs::{self, CONFIG_CONTROLLER, CONTROLLER};
use crate::relay::Relay;
use crate::{meter, row};

/// A resync looks at the whole fleet. That is the cost of being idle, and not of a change.
pub const NO_RESYNC: &str = "--resync-period=8760h";
const POLL: Duration = Duration::from_millis(100);
const DEADLINE: Duration = Duration::from_secs(1200);
/// The controllers are at rest once each has used under 1% of a core for this long.
const QUIET: Duration = Duration::from_secs(2);
const LONGEST_WAIT_FOR_REST: Duration = Duration::from_secs(120);

pub struct Rig {
    // Dropped in this order, the cluster last.
    pub controller: Metered,
    pub config_controller: Metered,
    provider: Process,
    pub cluster: Cluster,
}

/// A controller, which need not be running.
pub struct Metered {
    pub name: &'static str,
    process: Option<Process>,
    relay: Relay,
}

/// What one controller has used.
#[derive(Clone, Copy)]
pub struct Cost {
    pub program: &'static str,
    pub cpu_seconds: f64,
    pub bytes_read: f64,
}

impl Metered {
    async fn new(cluster: &Cluster, name: &'static str) -> Result<Self> {
        Ok(Self { name, process: None, relay: Relay::start(cluster, name).await? })
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn usage(&self) -> Result<meter::Usage> {
        meter::usage(self.process.as_ref().map(Process::pid).as_slice())
    }
}

impl Rig {
    /// Starts kubemark, with no call latency, and the machine controller.
    pub async fn start(cluster: Cluster) -> Result<Self> {
        let mut rig = Self {
            controller: Metered::new(&cluster, CONTROLLER).await?,
            config_controller: Metered::new(&cluster, CONFIG_CONTROLLER).await?,
            provider: programs::kubemark(&cluster, &[])?,
            cluster,
        };
        rig.start_controller(&[NO_RESYNC]).await?;
        Ok(rig)
    }

    pub async fn start_controller(&mut self, flags: &[&str]) -> Result<()> {
        let kubeconfig = &self.controller.relay.kubeconfig;
        let process = programs::controller(&self.cluster, &self.provider, kubeconfig, flags);
        self.controller.process = Some(process.await?);
        Ok(())
    }

    pub fn start_config_controller(&mut self) -> Result<()> {
        let Metered { process, relay, .. } = &mut self.config_controller;
        *process = Some(programs::config_controller(&self.cluster, &relay.kubeconfig)?);
        Ok(())
    }

    pub fn objects(&self, plural: &str) -> Objects {
        Objects::of(self.cluster.client(), plural)
    }

    /// Sleeps between two looks of a wait. Fails if a program has ended or the wait is too long.
    pub async fn pause(&mut self, what: &str, began: Instant) -> Result<()> {
        sleep(POLL).await;
        let controllers = [&mut self.controller.process, &mut self.config_controller.process];
        let mut all = controllers.into_iter().flatten().chain([&mut self.provider]);
        all.try_for_each(Process::ensure_running)?;
        ensure!(began.elapsed() < DEADLINE, "gave up waiting for {what} after {DEADLINE:?}");
        self.cluster.ensure_running()
    }

    /// Waits for the objects of this kind to have `count` Ready replicas in all.
    pub async fn until_ready(&mut self, plural: &str, count: u32) -> Result<()> {
        let began = Instant::now();
        loop {
            let all = self.objects(plural).list(0).await?;
            let ready = all.iter().filter_map(|it| it["status"]["readyReplicas"].as_u64());
            if ready.sum::<u64>() == u64::from(count) {
                return Ok(());
            }
            sleep(Duration::from_secs(1)).await;
            self.pause(&format!("{count} Ready Machines"), began).await?;
        }
    }

    /// The meters of the controllers that run.
    pub fn meters(&self) -> Result<Vec<Cost>> {
        let read = |it: &Metered| {
            let cpu_seconds = it.usage()?.cpu_seconds;
            Ok(Cost { program: it.name, cpu_seconds, bytes_read: it.relay.bytes() as f64 })
        };
        let both = [&self.controller, &self.config_controller];
        both.into_iter().filter(|it| it.process.is_some()).map(read).collect()
    }

    /// What has been used since the meters read `before`, divided by `count`.
    pub fn cost_since(&self, before: &[Cost], count: u32) -> Result<Vec<Cost>> {
        let each = |(now, before): (Cost, &Cost)| Cost {
            program: now.program,
            cpu_seconds: (now.cpu_seconds - before.cpu_seconds) / f64::from(count),
            bytes_read: (now.bytes_read - before.bytes_read) / f64::from(count),
        };
        Ok(self.meters()?.into_iter().zip(before).map(each).collect())
    }

    /// Waits for the controllers to come to rest, and reads the meters.
    pub async fn at_rest(&self) -> Result<Vec<Cost>> {
        let began = Instant::now();
        loop {
            let before = self.meters()?;
            sleep(QUIET).await;
            let used = self.cost_since(&before, 1)?;
            if used.iter().all(|it| it.cpu_seconds < QUIET.as_secs_f64() / 100.0) {
                break;
            } else if began.elapsed() > LONGEST_WAIT_FOR_REST {
                row(
                    "warning",
                    format!("the controllers are still busy after {LONGEST_WAIT_FOR_REST:?}"),
                );
                break;
            }
        }
        self.meters()
    }
}

/// Prints a row for each controller, with the ratios to `baseline` if there is one.
pub fn show(what: &str, costs: &[Cost], baseline: Option<&[Cost]>) {
    for (index, cost) in costs.iter().enumerate() {
        let ratio = |of: fn(&Cost) -> f64| {
            let ratio = baseline.map(|all| format!(" ({:.2}×)", of(cost) / of(&all[index])));
            ratio.unwrap_or_default()
        };
        let cpu = format!("{:.2} ms{}", cost.cpu_seconds * 1e3, ratio(|it| it.cpu_seconds));
        let read = format!("{:.1} kB{}", cost.bytes_read / 1e3, ratio(|it| it.bytes_read));
        row(
            if index == 0 { what } else { "" },
            format!("{:<26} CPU {cpu}; read {read}", cost.program),
        );
    }
}
