//! One pass after another. A pass ends at the first phase that writes, so each plans on fresh objects.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, ObjectReference};
use kit_plan::Raw;
use kube::{
    Resource,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use machine_config_api::{KubeletConfig, MachineConfig, MachineConfigPool};
use machine_config_plan::{
    Kind, Step, Write,
    custody::Custody,
    generated,
    pool::{self, Hitches},
    render,
};
use machine_requests::{Events, Failure, Requests};
use serde_json::json;
use tokio::{sync::Notify, time::sleep};

use super::{NAME, drains::Drains, observe::Mirrors};
use crate::mirror::collection;

/// The pull secret, missing kinds and the clock are not watched.
const AT_REST: Duration = Duration::from_secs(10);
/// Nor are pods and budgets.
const WHILE_DRAINING: Duration = Duration::from_secs(1);
const AFTER_A_FAILURE: Duration = Duration::from_secs(2);
/// Bounds the cost of a busy cluster, and of a fight with another writer.
const BETWEEN_PASSES: Duration = Duration::from_millis(100);
/// Sources must be still this long, so that a folder of them makes one rollout. But not for ever.
const QUIET: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(10)];

pub(super) struct Controller {
    api: Requests,
    events: Events,
    changed: Arc<Notify>,
    mirrors: Mirrors,
    custody: Custody,
    drains: Drains,
}

impl Controller {
    pub fn new(api: Requests, own_pod: Option<String>) -> Self {
        let changed = Arc::new(Notify::new());
        Self {
            events: Events::start(api.clone(), NAME),
            mirrors: Mirrors::new(&changed),
            custody: Custody::default(),
            drains: Drains::new(own_pod),
            changed,
            api,
        }
    }

    pub async fn run(mut self) -> Infallible {
        tracing::info!("serving");
        loop {
            let rest = self.pass().await.unwrap_or_else(|failure| {
                tracing::warn!("cannot finish a pass: {failure}");
                AFTER_A_FAILURE
            });
            // Timing out is as good as a change.
            let _ = tokio::time::timeout(rest, self.changed.notified()).await;
            sleep(BETWEEN_PASSES).await;
            let began = Instant::now();
            while self.mirrors.sources_changed_at().is_some_and(|at| at.elapsed() < QUIET[0])
                && began.elapsed() < QUIET[1]
            {
                sleep(BETWEEN_PASSES).await;
            }
        }
    }

    /// Gives how long to rest.
    async fn pass(&mut self) -> Result<Duration, Failure> {
        let (cluster, now) = (self.mirrors.read(&self.api).await?, Timestamp::now());
        let pools = pool::survey(&cluster);
        let rollout = pool::roll(&cluster, &pools, now);
        let mut hitches = Hitches { rollouts: rollout.waits, ..Hitches::default() };
        let phases = [
            generated::steps(&cluster),
            pools.iter().filter_map(|pool| render::step(&cluster, pool)).collect(),
            self.custody.steps(&cluster, &pools),
            rollout.steps,
        ];
        for steps in phases {
            if self.take(steps, &mut hitches).await? {
                return Ok(Duration::ZERO);
            }
        }
        let steps = self.drains.advance(&self.api, &cluster, &pools, &mut hitches).await;
        if self.take(steps, &mut hitches).await? {
            return Ok(Duration::ZERO);
        }
        let statuses = pool::statuses(&cluster, &pools, &hitches, now);
        Ok(match self.take(statuses, &mut hitches).await? {
            true => Duration::ZERO,
            false if !hitches.refusals.is_empty() => AFTER_A_FAILURE,
            false if !hitches.drains.is_empty() => WHILE_DRAINING,
            false => AT_REST,
        })
    }

    /// Whether anything is other than it was read. A refusal harms only its own object.
    async fn take(&self, steps: Vec<Step>, hitches: &mut Hitches) -> Result<bool, Failure> {
        let mut has_moved = false;
        for step in steps {
            self.mirrors.expire(step.kind);
            let written = match step.kind {
                Kind::Config => self.write::<MachineConfig>(&step).await,
                Kind::Pool => self.write::<MachineConfigPool>(&step).await,
                Kind::Kubelet => self.write::<KubeletConfig>(&step).await,
                Kind::Node => self.write::<Node>(&step).await,
            };
            match written {
                Err(failure @ Failure::Refused(_))
                    if !failure.has_code(409) && !failure.has_code(404) =>
                {
                    tracing::warn!(kind = ?step.kind, name = step.name(), "a write is refused: {failure}");
                    hitches.refusals.insert((step.kind, step.name().into()), failure.to_string());
                }
                Ok(()) | Err(Failure::Refused(_)) => has_moved = true,
                Err(unknown) => return Err(unknown),
            }
        }
        Ok(has_moved)
    }

    async fn write<K: Resource<DynamicType = ()>>(&self, step: &Step) -> Result<(), Failure> {
        let (all, name, field_manager) = (collection::<K>(), step.name(), Some(NAME.to_owned()));
        let post = PostParams { field_manager: field_manager.clone(), ..PostParams::default() };
        let patch = PatchParams { field_manager, ..PatchParams::default() };
        let (uid, resource_version) = (step.of.uid.clone(), step.of.resource_version.clone());
        let request = match &step.write {
            Write::Put(it) if resource_version.is_none() => {
                all.create(&post, json!(it).to_string().into())
            }
            Write::Put(it) => all.replace(name, &post, json!(it).to_string().into()),
            Write::Patch(it) => all.patch(name, &patch, &Patch::Merge(it)),
            Write::Status(it) => all.patch_subresource("status", name, &patch, &Patch::Merge(it)),
            Write::Delete => all.delete(
                name,
                &DeleteParams::default().preconditions(Preconditions { uid, resource_version }),
            ),
        };
        let written: Raw = self.api.send(self.api.client().request(request?)).await?;
        if let Some(event) = step.event.clone() {
            let (api_version, kind) = (Some(K::api_version(&()).into()), Some(K::kind(&()).into()));
            let (name, uid) = (step.of.name.clone(), written.metadata.uid);
            self.events.tell_of(
                ObjectReference { api_version, kind, name, uid, ..Default::default() },
                event,
            );
        }
        Ok(())
    }
}
