//! A pool's counts and conditions.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kit_plan::{Event, Why, patch, text::some_of};
use machine_config_api::{
    names,
    pool::{self as api, MachineConfigPoolStatus},
};

use super::{Halt, Pool, halt};
use crate::{
    Cluster, Kind, Step, Write, generated,
    node::{Node, WORKING},
    step::condition,
};

/// What held up the earlier phases of a pass.
#[derive(Debug, Default)]
pub struct Obstacles {
    /// By pool.
    pub rollouts: BTreeMap<String, Why>,
    /// By Node.
    pub drains: BTreeMap<String, Why>,
    /// By Node, why it cannot be drained.
    pub blocked: BTreeMap<String, Why>,
    /// What the API server said to a write, by its object.
    pub refusals: BTreeMap<(Kind, String), String>,
}

/// The writes that bring the statuses of pools, KubeletConfigs and ContainerRuntimeConfigs up to date.
pub fn statuses(
    cluster: &Cluster,
    pools: &[Pool<'_>],
    obstacles: &Obstacles,
    now: Timestamp,
) -> Vec<Step> {
    let template_error = generated::template_error(cluster);
    let generated::Report { mut steps, warnings } = generated::report(cluster, pools, now);
    steps.extend(pools.iter().filter_map(|pool| {
        let warnings = warnings.get(pool.name()).map_or(&[][..], Vec::as_slice);
        status(cluster, pool, obstacles, template_error.as_ref(), warnings, now)
    }));
    steps
}

fn status(
    cluster: &Cluster,
    pool: &Pool<'_>,
    obstacles: &Obstacles,
    template_error: Option<&String>,
    tuning_warnings: &[String],
    now: Timestamp,
) -> Option<Step> {
    let target = pool.target();
    let halt = halt(pool.object);
    let count =
        |test: &dyn Fn(&Node) -> bool| pool.members.iter().filter(|node| test(node)).count();
    let has_it = |node: &Node| !target.is_empty() && node.has(target);
    let all = pool.members.len();
    let updated = count(&has_it);
    let is_updated =
        !target.is_empty() && halt.is_none() && count(&|it| has_it(it) && !it.is_updating()) == all;

    let render_error = match &pool.rendered {
        Ok(rendered) => {
            obstacles.refusals.get(&(Kind::Config, rendered.name.clone())).or(template_error)
        }
        Err(error) => Some(error),
    };
    let render_error = render_error.map(|error| {
        let stays =
            if target.is_empty() { String::new() } else { format!(". The pool keeps {target}") };
        Why::new("RenderFailed", format!("{error}{stays}"))
    });
    let degraded = degraded_nodes(pool, halt.as_ref());
    let degraded_names = BTreeSet::from_iter(degraded.iter().map(|(node, _)| *node));
    let node_error = degraded.first().map(|(_, first)| {
        Why::new(first.reason, some_of(degraded.iter().map(|(_, it)| &it.message), ". "))
    });
    let wait = wait(pool, obstacles);

    let old = pool.object.status.clone().unwrap_or_default();
    let number = |count: usize| i32::try_from(count).ok();
    let mut new = MachineConfigPoolStatus {
        observed_generation: pool.object.metadata.generation,
        machine_count: number(all),
        updated_machine_count: number(updated),
        ready_machine_count: number(count(&|it| has_it(it) && !cluster.is_unavailable(it))),
        unavailable_machine_count: number(count(&|it| cluster.is_unavailable(it))),
        degraded_machine_count: number(count(&|it| degraded_names.contains(it.name()))),
        ..old.clone()
    };
    if is_updated {
        new.configuration = pool.object.spec.configuration.clone();
    }

    let may_start =
        !(target.is_empty() || halt.is_some() || pool.object.spec.paused || pool.is_inherited);
    let is_updating = !is_updated && (may_start || count(&Node::is_updating) > 0);
    let progress = format!("{updated} of {all} Nodes have {target}");
    let activities = pool.members.iter().filter_map(|node| activity(node));
    let detail = wait.as_ref().map_or_else(|| some_of(activities, ". "), |it| it.message.clone());
    let warnings = pool.rendered.as_ref().map_or(&[][..], |it| &it.warnings);
    let warnings = [tuning_warnings, warnings].concat();
    let serve_error = crate::serve::error(cluster, pool.object);
    let error = render_error.as_ref().or(node_error.as_ref()).or(serve_error.as_ref());

    let mut set = |type_, holds, reason, message: &str| {
        new.conditions.set(condition(type_, holds, reason, message, now))
    };
    set(api::UPDATED, is_updated, "", if target.is_empty() { "" } else { &progress });
    set(api::UPDATING, is_updating, "", if is_updating { &detail } else { "" });
    for (type_, error) in [(api::DEGRADED, error), (api::NODE_DEGRADED, node_error.as_ref())] {
        let (reason, message) = error.map_or(("", ""), |it| (it.reason, &it.message));
        set(type_, error.is_some(), reason, message);
    }
    match &render_error {
        Some(error) => set(api::RENDER_DEGRADED, true, error.reason, &error.message),
        None if warnings.is_empty() => set(api::RENDER_DEGRADED, false, "", ""),
        None => set(api::RENDER_DEGRADED, false, "Warnings", &some_of(warnings, ". ")),
    }
    let unserved =
        serve_error.map(|it| condition(api::SERVE_DEGRADED, true, it.reason, &it.message, now));
    new.conditions.put(api::SERVE_DEGRADED, unserved);
    let blocked =
        Vec::from_iter(pool.members.iter().filter_map(|it| obstacles.blocked.get(it.name())));
    let blocked = blocked
        .first()
        .map(|first| Why::new(first.reason, some_of(blocked.iter().map(|it| &it.message), ". ")));
    let says_blocked = |it: &Why| condition(api::DRAIN_BLOCKED, true, it.reason, &it.message, now);
    new.conditions.put(api::DRAIN_BLOCKED, blocked.as_ref().map(says_blocked));
    new.conditions.put_waiting(wait.map(|it| (it.reason, it.message)), now);

    let was_fine = !old.conditions.get(api::RENDER_DEGRADED).is_some_and(|it| it.is_true());
    let [was_blocked, is_blocked] =
        [&old, &new].map(|it| it.conditions.get(api::DRAIN_BLOCKED).map(|it| &it.message));
    let news = render_error.filter(|_| was_fine).or(blocked.filter(|_| was_blocked != is_blocked));
    let event = news.map(|it| Event::warning(it.reason, it.message));
    let patch = patch::status(&old, &new, &pool.object.metadata)?;
    Some(Step { event, ..Step::new(Kind::Pool, &pool.object.metadata, Write::Status(patch)) })
}

/// Why the pool is degraded. Each reason comes with the name of the Node that it is about.
fn degraded_nodes<'a>(pool: &Pool<'a>, halt: Option<&'a Halt>) -> Vec<(&'a str, Why)> {
    let halted = halt.map(|Halt { config, node, reason }| {
        let pool = pool.name();
        let key = names::HALTED;
        let message = format!(
            "Node {node} failed to take {config}: {reason}. No other Node is given it. Mend or remove the \
             MachineConfig, or try again with `kubectl annotate mcp {pool} {key}-`"
        );
        (node.as_str(), Why::new("Halted", message))
    });
    let of_node = |node: &&'a Node| {
        let name = node.name();
        if let Some(why) = node.reported_error()
            && halt.is_none_or(|halt| halt.reason != why)
        {
            return Some((name, Why::new("NodeDegraded", format!("Node {name}: {why}"))));
        }
        let why = pool.refusal_of(node)?;
        let message = format!("Node {name} cannot take {}: {why}. Replace it", pool.target());
        Some((name, Why::new("Unreconcilable", message)))
    };
    let contested = pool.contested.iter().map(|(node, rival)| {
        let message = format!(
            "Node {node} is selected by pool {rival} too, and so left alone. Remove a label"
        );
        (*node, Why::new("NodeInTwoPools", message))
    });
    halted.into_iter().chain(pool.members.iter().filter_map(of_node)).chain(contested).collect()
}

fn wait(pool: &Pool<'_>, obstacles: &Obstacles) -> Option<Why> {
    let of_node = |node: &&Node| {
        let name = node.name();
        let reported = node.annotation(names::REASON);
        let (reason, message) = if let Some(why) =
            obstacles.refusals.get(&(Kind::Node, name.into()))
        {
            ("APIRequestFailed", why.as_str())
        } else if let Some(wait) = obstacles.drains.get(name) {
            (wait.reason, wait.message.as_str())
        } else if node.state() == WORKING && !reported.is_empty() {
            ("DaemonWaits", reported)
        } else if node.is_updating() && !node.is_ready && node.drained_at().is_none() {
            ("NodeNotReady", "it is not Ready, and its update has not begun. Repair or delete it")
        } else {
            return None;
        };
        Some(Why::new(reason, format!("Node {name}: {message}")))
    };
    pool.members.iter().find_map(of_node).or(obstacles.rollouts.get(pool.name()).cloned())
}

fn activity(node: &Node) -> Option<String> {
    let what = match () {
        () if !node.is_updating() => return None,
        () if node.drained_at().is_some() && !node.is_ready => "is rebooting",
        () if node.wants_drain() && !node.is_drained_for(node.desired()) => "is being drained",
        () if node.state() == WORKING => "is applying it",
        () if node.desired() == node.current() => "is going back into service",
        () => "waits for its machine-config-daemon",
    };
    Some(format!("Node {} {what}", node.name()))
}
