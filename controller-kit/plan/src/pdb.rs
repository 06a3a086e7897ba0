//! The pods that a drain would evict, and what their disruption budgets would say.
//!
//! The budgets' rules are the API server's, for the eviction subresource.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kube::ResourceExt;
use serde::Serialize;

use crate::{
    drain::{self, Drain, Next},
    meta,
    selector::selects,
};

/// A budget that has a say in the evictions.
#[derive(Debug, PartialEq, Serialize)]
pub struct Budget {
    /// `namespace/name`, as are the pods.
    pub name: String,
    /// The pods that need its leave.
    pub pods: Vec<String>,
    /// How many of them it would let go just now.
    pub allows: usize,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Verdict {
    Allows,
    /// The rest may go as the replacements of the first become Ready.
    Paces,
    Blocks,
    /// The API server evicts no pod that has two budgets.
    Overlaps,
}

impl Budget {
    pub fn blocks(&self) -> bool {
        matches!(self.verdict, Verdict::Blocks | Verdict::Overlaps)
    }
}

pub fn key(object: &impl kube::Resource) -> String {
    crate::key(object.meta())
}

fn number(count: impl Into<Option<i32>>) -> usize {
    count.into().unwrap_or_default().try_into().unwrap_or_default()
}

/// Those of a Node's pods that its drain evicts.
pub fn evicted(mut pods: Vec<Pod>) -> Vec<Pod> {
    let mut drain = Drain::default();
    drain.listed(pods.iter().map(|pod| drain::Pod::from(pod.metadata.clone())).collect());
    let chosen: BTreeSet<String> = match drain.next(false, Timestamp::UNIX_EPOCH) {
        Next::Evict { pods, .. } => pods.iter().map(ToString::to_string).collect(),
        _ => BTreeSet::new(),
    };
    pods.retain(|pod| chosen.contains(&key(pod)));
    pods
}

/// The budgets that have a say in evicting `pods`.
pub fn judge(budgets: &[PodDisruptionBudget], pods: &[Pod]) -> Vec<Budget> {
    let mut asking: BTreeMap<usize, Vec<&Pod>> = BTreeMap::new();
    let mut overlapping = BTreeSet::new();
    for pod in pods.iter().filter(|pod| !is_exempt(pod)) {
        let own: Vec<usize> = (0..budgets.len()).filter(|i| covers(&budgets[*i], pod)).collect();
        for place in &own {
            overlapping.extend((own.len() > 1).then_some(*place));
            if own.len() > 1 || !goes_free(&budgets[*place], pod) {
                asking.entry(*place).or_default().push(pod);
            }
        }
    }
    let verdict = |(place, pods): (usize, Vec<&Pod>)| {
        let budget = &budgets[place];
        let status = budget.status.as_ref();
        let current = status.filter(|s| s.observed_generation >= budget.metadata.generation);
        let allows = current.map_or(0, |status| number(status.disruptions_allowed)).min(pods.len());
        // Nothing replaces a pod that has no controller, so the leave that it takes never returns.
        let bare = pods.iter().filter(|pod| meta::controller(&pod.metadata).is_none()).count();
        let verdict = match () {
            () if overlapping.contains(&place) => Verdict::Overlaps,
            () if allows == pods.len() => Verdict::Allows,
            () if allows > bare => Verdict::Paces,
            () => Verdict::Blocks,
        };
        Budget { name: key(budget), pods: pods.into_iter().map(key).collect(), allows, verdict }
    };
    asking.into_iter().map(verdict).collect()
}

fn is_exempt(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Succeeded" | "Failed" | "Pending"))
}

fn covers(budget: &PodDisruptionBudget, pod: &Pod) -> bool {
    let selector = budget.spec.as_ref().and_then(|spec| spec.selector.as_ref());
    budget.namespace() == pod.namespace() && selector.is_some_and(|selector| selects(selector, pod))
}

/// A pod that is not Ready serves nobody, and mostly goes without using the budget up.
fn goes_free(budget: &PodDisruptionBudget, pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let is_ready = conditions.any(|c| c.type_ == "Ready" && c.status == "True");
    let policy =
        budget.spec.as_ref().and_then(|spec| spec.unhealthy_pod_eviction_policy.as_deref());
    let is_met = budget.status.as_ref().is_some_and(|status| {
        (1..=number(status.current_healthy)).contains(&number(status.desired_healthy))
    });
    !is_ready && (policy == Some("AlwaysAllow") || is_met)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::{Verdict::*, *};

    fn pod(phase: &str, ready: &str, is_owned: bool) -> Pod {
        let owner = json!({"apiVersion": "v", "kind": "K", "name": "o", "uid": "1", "controller": is_owned});
        from_value(json!({
            "metadata": {"name": "p", "namespace": "ns", "ownerReferences": [owner]},
            "status": {"phase": phase, "conditions": [{"type": "Ready", "status": ready}]},
        }))
        .unwrap()
    }

    /// It wants two healthy pods.
    fn budget(healthy: i32, spec: Value) -> PodDisruptionBudget {
        let status = json!({"currentHealthy": healthy, "desiredHealthy": 2, "disruptionsAllowed": (healthy - 2).max(0)});
        from_value(
            json!({"metadata": {"name": "b", "namespace": "ns"}, "spec": spec, "status": status}),
        )
        .unwrap()
    }

    #[test]
    fn budgets_are_judged_by_the_rules_of_the_eviction_api() {
        let all = |healthy| budget(healthy, json!({"selector": {}}));
        let lenient =
            budget(0, json!({"selector": {}, "unhealthyPodEvictionPolicy": "AlwaysAllow"}));
        let mut unseen = all(9);
        unseen.metadata.generation = Some(1);
        let (ready, bare) = (pod("Running", "True", true), pod("Running", "True", false));
        let unready = pod("Running", "False", true);
        let cases: [(&[_], &[&Pod], &[Verdict]); 11] = [
            (&[all(4)], &[&ready, &ready], &[Allows]),
            (&[all(3)], &[&ready, &ready], &[Paces]),
            (&[all(3)], &[&bare, &bare], &[Blocks]),
            (&[all(2)], &[&ready], &[Blocks]),
            (&[unseen], &[&ready], &[Blocks]),
            (&[all(2)], &[&unready], &[]),
            (&[all(1)], &[&unready], &[Blocks]),
            (&[lenient], &[&unready], &[]),
            (&[all(0)], &[&pod("Pending", "False", true)], &[]),
            (&[budget(0, json!({}))], &[&ready], &[]),
            (&[all(9), all(9)], &[&ready], &[Overlaps, Overlaps]),
        ];
        for (case, (budgets, pods, expected)) in cases.into_iter().enumerate() {
            let pods: Vec<Pod> = pods.iter().copied().cloned().collect();
            let verdicts: Vec<_> = judge(budgets, &pods).iter().map(|b| b.verdict).collect();
            assert_eq!(verdicts, expected, "case {case}");
        }
    }
}
