//! Emptying a cordoned Node through the Eviction API.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::time::{after, backoff};

/// What a drain needs of a pod.
#[derive(Clone, Debug, Default, PartialEq, derive_more::Display)]
#[display("{namespace}/{name}")]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The UID of the object that controls it. Empty if none does.
    pub owner: String,
    pub terminating: bool,
    /// A DaemonSet's pod would come straight back, and a mirror pod is only the image of a file.
    pub stays: bool,
}

impl From<ObjectMeta> for Pod {
    fn from(meta: ObjectMeta) -> Self {
        let owner = meta.owner_references.iter().flatten().find(|it| it.controller == Some(true));
        Self {
            owner: owner.map(|owner| owner.uid.clone()).unwrap_or_default(),
            stays: owner.is_some_and(|owner| owner.kind == "DaemonSet")
                || meta.annotations.is_some_and(|a| a.contains_key("kubernetes.io/config.mirror")),
            terminating: meta.deletion_timestamp.is_some(),
            namespace: meta.namespace.unwrap_or_default(),
            name: meta.name.unwrap_or_default(),
            uid: meta.uid.unwrap_or_default(),
        }
    }
}

/// What a drain needs next.
#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    /// Read the Node's pods from the API server.
    List,
    Evict {
        pods: Vec<Pod>,
        grace_seconds: Option<u32>,
    },
    /// Until the time, if any, or until a pod changes.
    Wait(Obstacle, Option<Timestamp>),
    Done,
}

/// What a drain waits for. Pods are named as `namespace/name`.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    /// Pods whose eviction was refused, each with why.
    Refused(Vec<(String, String)>),
    /// Evicted pods that have yet to stop.
    Terminating(Vec<String>),
}

/// One drain's progress. None of it needs to survive a restart.
#[derive(Clone, Debug, Default)]
pub struct Drain {
    /// `None` when they must be read again.
    pods: Option<Vec<Pod>>,
    /// By the pod's UID.
    refusals: BTreeMap<String, RefusedEviction>,
    /// The UIDs of the pods that the drain is to remove.
    awaited: BTreeSet<String>,
    /// The namespaces and owners of the pods that it has evicted.
    evicted_from: BTreeSet<(String, String)>,
}

#[derive(Clone, Debug)]
struct RefusedEviction {
    why: String,
    streak: u32,
    retry_at: Timestamp,
}

impl Drain {
    pub fn next(&self, unreachable: bool, now: Timestamp) -> Next {
        let Some(pods) = &self.pods else { return Next::List };
        let (leaving, staying): (Vec<&Pod>, Vec<&Pod>) =
            pods.iter().partition(|pod| pod.terminating);
        let refusal = |pod: &Pod| self.refusals.get(&pod.uid);

        let due = staying.iter().filter(|pod| refusal(pod).is_none_or(|r| r.retry_at <= now));
        let due: Vec<Pod> = due.map(|pod| (*pod).clone()).collect();
        if !due.is_empty() {
            return Next::Evict { pods: due, grace_seconds: unreachable.then_some(1) };
        }
        if !staying.is_empty() {
            let refused =
                staying.iter().filter_map(|p| Some((p.to_string(), refusal(p)?.why.clone())));
            let retry_at = staying.iter().filter_map(|pod| Some(refusal(pod)?.retry_at)).min();
            return Next::Wait(Obstacle::Refused(refused.collect()), retry_at);
        }
        if leaving.is_empty() || unreachable {
            return Next::Done;
        }
        Next::Wait(Obstacle::Terminating(leaving.iter().map(ToString::to_string).collect()), None)
    }

    /// Takes in the Node's pods. One that has come in the place of an evicted pod is left alone, as
    /// `kubectl drain` leaves it: it tolerates the cordon or names the Node, and so would its successor.
    pub fn listed(&mut self, mut pods: Vec<Pod>) {
        let has_come_back = |pod: &Pod| {
            !self.awaited.contains(&pod.uid)
                && self.evicted_from.contains(&(pod.namespace.clone(), pod.owner.clone()))
        };
        pods.retain(|pod| !pod.stays && !has_come_back(pod));
        self.awaited = pods.iter().map(|pod| pod.uid.clone()).collect();
        self.refusals.retain(|uid, _| pods.iter().any(|pod| pod.uid == *uid));
        self.pods = Some(pods);
    }

    /// A pod of the Node has changed.
    pub fn pods_changed(&mut self) {
        self.pods = None;
    }

    /// Takes in the outcome of one eviction. A refusal by a disruption budget names the budget.
    pub fn evicted(&mut self, pod: &Pod, outcome: Result<(), String>, now: Timestamp) {
        let Err(why) = outcome else {
            self.evicted_from.insert((pod.namespace.clone(), pod.owner.clone()));
            return self.pods_changed();
        };
        let streak = self.refusals.get(&pod.uid).map_or(1, |r| r.streak.saturating_add(1));
        let delay = backoff(Duration::from_millis(500), Duration::from_secs(5), streak);
        self.refusals
            .insert(pod.uid.clone(), RefusedEviction { why, streak, retry_at: after(now, delay) });
    }
}
