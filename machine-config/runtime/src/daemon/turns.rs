//! The daemon's loop: an update's next stage if one is under way, and otherwise a look at its Node.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, Error, Result};
use k8s_openapi::api::core::v1 as core;
use kit_plan::Raw;
use kube::api::{Patch, PatchParams};
use machine_config_api::{MachineConfig, MachineConfiguration, policy};
use machine_config_plan::{
    Source,
    daemon::{FORCE, Next, Observed, Stage, State, Stored},
    generated::KUBELET_CONFIG,
    node::{DEGRADED, Node, WORKING},
    serve::FIRST_CONFIG,
};
use machine_requests::Requests;
use serde_json::Value;
use tokio::{sync::Notify, time::sleep};

use super::{
    Files, NAME,
    host::Host,
    root::Item,
    stages::{self, Outcome},
};
use crate::mirror::{self, Mirror, collection};

const STATE: &str = "state.json";
const AFTER_A_FAILURE: Duration = Duration::from_secs(2);
/// If the node is still up after this, it is told to reboot again.
const GOING_DOWN: Duration = Duration::from_secs(30);

pub(super) struct Daemon {
    api: Requests,
    name: String,
    node: Mirror<Node>,
    changed: Arc<Notify>,
    files: Files,
    host: Host,
}

impl Daemon {
    pub fn new(api: Requests, name: &str, files: Files, host: Host) -> Result<Self> {
        host.boot_id()?;
        files.store.load::<State>(STATE)?;
        let changed = Arc::new(Notify::new());
        let node = Mirror::new(collection::<core::Node>(), &changed).only(name);
        Ok(Self { api, name: name.into(), node, changed, files, host })
    }

    pub async fn run(mut self, period: Duration) -> Infallible {
        tracing::info!(node = self.name, "serving");
        loop {
            match self.turn().await {
                // Timing out is as good as a change.
                Ok(true) => _ = tokio::time::timeout(period, self.changed.notified()).await,
                Ok(false) => {}
                Err(error) => {
                    tracing::warn!("{error:#}");
                    sleep(AFTER_A_FAILURE).await;
                }
            }
        }
    }

    /// Whether there is nothing more to do for now. All that it goes by is on the disk.
    async fn turn(&mut self) -> Result<bool> {
        let state = match self.files.store.load::<State>(STATE)? {
            None => self.first_state().await?,
            Some(state) if state.update.is_some() => self.carry_on(state).await?,
            Some(mut state) => match self.look(&mut state).await? {
                Some(Next::Rest) => return Ok(true),
                Some(Next::Report(patch)) => return self.report(&patch).await.map(|()| false),
                Some(Next::Begin(update)) => State { update: Some(*update), ..state },
                None => state,
            },
        };
        self.files.store.save(STATE, &state).map(|()| false)
    }

    async fn node(&mut self) -> Result<Arc<Node>> {
        self.node
            .read(&self.api)
            .await?
            .pop()
            .with_context(|| format!("there is no Node {} yet", self.name))
    }

    async fn config(&self, name: &str) -> Result<Option<Source>> {
        Ok(mirror::get(&self.api, collection::<MachineConfig>(), name)
            .await?
            .as_ref()
            .map(Source::from))
    }

    /// What the node was born with, or else what its annotation says that it has, or else nothing.
    async fn first_state(&mut self) -> Result<State> {
        let first = match self.files.root().read(FIRST_CONFIG).context(FIRST_CONFIG)? {
            Some(bytes) => {
                let raw = serde_json::from_slice::<Raw>(&bytes).ok();
                Some(Source::from(
                    &raw.with_context(|| format!("{FIRST_CONFIG} is not a MachineConfig"))?,
                ))
            }
            None => {
                let node = self.node().await?;
                self.config(node.current()).await?
            }
        };
        let Some(first) = first else { return Ok(State::default()) };
        let stored = Stored::from(&first);
        let config = stored.config().map_err(Error::msg)?;
        self.files.adopt(&config)?;
        // Ignition sets up no operating system. On OpenShift's nodes something else has.
        let is_owed = first.is_ours()
            && config.os != Default::default()
            && config.os.missing_from(&self.host.booted().await?.unwrap_or_default()).is_some();
        Ok(if is_owed {
            State::owing(stored)
        } else {
            State { current: stored, ..State::default() }
        })
    }

    /// `None` if it has changed `state`.
    async fn look(&mut self, state: &mut State) -> Result<Option<Next>> {
        let root = self.files.root();
        if root.has(FORCE) {
            root.put(&root.resolve(FORCE)?, &Item::Absent).context(FORCE)?;
            state.force();
            return Ok(None);
        }
        let node = self.node().await?;
        if state.forgive(&node) {
            return Ok(None);
        }
        let (desired, policy) = match state.to_fetch(&node) {
            Some(name) => (self.config(name).await?, self.policy().await?),
            None => Default::default(),
        };
        let drift = self.files.drift(&state.current.config().map_err(Error::msg)?);
        let drift =
            drift.map(|drift| format!("it has drifted from {}: {drift}", state.current.name));
        let kubelet_config = self.files.root().read(KUBELET_CONFIG).unwrap_or_default();
        let seen = Observed {
            desired: desired.as_ref(),
            policy: &policy,
            drift: drift.as_deref(),
            kubelet_config: kubelet_config.as_deref(),
        };
        Ok(Some(state.next(&node, seen)))
    }

    async fn policy(&self) -> Result<policy::Policy> {
        let found = match mirror::get(&self.api, collection::<MachineConfiguration>(), policy::NAME)
            .await
        {
            Err(failure) if failure.has_code(404) => None,
            found => found?,
        };
        Ok(found
            .map(|it| it.read::<MachineConfiguration>().0.spec.node_disruption_policy)
            .unwrap_or_default())
    }

    async fn carry_on(&mut self, mut state: State) -> Result<State> {
        let boot_id = self.host.boot_id()?;
        match stages::carry_out(&state, &mut self.files, &self.host, &boot_id).await {
            Ok(Outcome::Passed) => state.passed(&boot_id),
            Ok(Outcome::GoingDown) => self.await_boot_after(&boot_id).await,
            Err(error) => {
                let why = format!("{error:#}");
                if !state.tripped(&why, &boot_id) {
                    self.tell_stuck(&state, &why).await?;
                    return Err(error);
                }
                tracing::warn!("the update has failed: {why}");
            }
        }
        Ok(state)
    }

    /// A daemon that runs outside its node outlives the reboot.
    async fn await_boot_after(&self, boot_id: &str) {
        let booted = async {
            while self.host.boot_id().is_ok_and(|now| now == boot_id) {
                sleep(Duration::from_millis(200)).await;
            }
        };
        let _ = tokio::time::timeout(GOING_DOWN, booted).await;
    }

    async fn tell_stuck(&mut self, state: &State, why: &str) -> Result<()> {
        let node = self.node().await.context(why.to_owned())?;
        let (word, reason) = match state.update.as_ref().map(|it| (&it.undoing, &it.stage)) {
            Some((Some(cause), Stage::Write)) => {
                (DEGRADED, format!("{cause}; and that cannot be undone: {why}"))
            }
            _ => (WORKING, why.into()),
        };
        match state.report(&node, word, &reason, node.wants_drain()) {
            Some(patch) => self.report(&patch).await.context(why.to_owned()),
            None => Ok(()),
        }
    }

    async fn report(&self, patch: &Value) -> Result<()> {
        let params = PatchParams { field_manager: Some(NAME.into()), ..PatchParams::default() };
        let request =
            collection::<core::Node>().patch(&self.name, &params, &Patch::Merge(patch))?;
        self.node.expire();
        match self.api.send(self.api.client().request_text(request)).await {
            Ok(_) => tracing::info!("reported {}", patch["metadata"]["annotations"]),
            Err(failure) if failure.has_code(409) => {}
            Err(failure) => return Err(failure).context("cannot report on the Node"),
        }
        Ok(())
    }
}
