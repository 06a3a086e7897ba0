//! Whether a KubeletConfig or ContainerRuntimeConfig is in force, judged by what the nodes have.

use std::collections::{BTreeMap, BTreeSet};

use actuator_api::GoDuration;
use jiff::Timestamp;
use kit_plan::{Event, patch, text::shorten};
use machine_api::Conditions;
use machine_config_api::{TuningStatus, names};
use serde_json::Value;

use super::tuning::{self, Entry, Plan, SELECTS_NONE, Tuning};
use crate::{
    Cluster, Config, Step, Write,
    pool::{Pool, halt},
    render,
    settings::{Leaves, leaves},
    step::condition,
};

#[derive(Default)]
pub(crate) struct Report {
    /// The writes that bring the objects' statuses up to date.
    pub steps: Vec<Step>,
    /// By pool, what is wrong with the objects that select it.
    pub warnings: BTreeMap<String, Vec<String>>,
}

/// From the best to the worst.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    InForce(String),
    Coming(String),
    /// The pool has a problem, which its own status tells.
    Stuck(String),
    Refused(String),
}

/// Judges the objects of one kind.
struct Judge<'a, T> {
    cluster: &'a Cluster,
    entries: &'a [Entry<'a, T>],
    /// [`Tuning::found`], by the name of a rendered config.
    found: BTreeMap<String, Leaves>,
}

impl Report {
    pub(super) fn add<T: Tuning>(&mut self, cluster: &Cluster, pools: &[Pool<'_>], now: Timestamp) {
        let entries = tuning::entries::<T>(cluster, pools);
        let plans: Vec<Plan> =
            pools.iter().map(|pool| Plan::new(cluster, pool, &entries)).collect();
        let mut judge = Judge { cluster, entries: &entries, found: BTreeMap::new() };
        for entry in &entries {
            let warnings = entry.request.as_ref().map_or(&[][..], |it| &it.warnings);
            let mut names = Vec::new();
            let mut worst = None;
            for (pool, plan) in pools.iter().zip(&plans) {
                if !entry.selects(pool) && !plan.refused.contains_key(&entry.title) {
                    continue;
                }
                let verdict = judge.verdict(entry, pool, plan);
                let refusal = if let Verdict::Refused(why) = &verdict { Some(why) } else { None };
                let told =
                    refusal.into_iter().chain(warnings).map(|it| format!("{}: {it}", entry.title));
                self.warnings.entry(pool.name().into()).or_default().extend(told);
                names.push(pool.name());
                worst = worst.max(Some(verdict));
            }
            let verdict = match (worst, &entry.request) {
                (_, Err(why)) => Verdict::Refused(why.clone()),
                (None, _) => Verdict::Refused(SELECTS_NONE.into()),
                (Some(Verdict::InForce(_)), _) => {
                    let said = [format!("It is in force in the pools {}", names.join(", "))];
                    Verdict::InForce([&said[..], warnings].concat().join(". "))
                }
                (Some(verdict), _) => verdict,
            };
            self.steps.extend(status(entry, verdict, now));
        }
    }
}

/// What keeps objects of this kind out of the generated configs.
pub(super) fn refusals<T: Tuning>(cluster: &Cluster, pools: &[Pool<'_>]) -> BTreeSet<String> {
    let entries = tuning::entries::<T>(cluster, pools);
    let plans: Vec<Plan> = pools.iter().map(|pool| Plan::new(cluster, pool, &entries)).collect();
    let refusal = |entry: &Entry<'_, T>| {
        let mut own = pools.iter().zip(&plans).filter(|(pool, _)| entry.selects(pool)).peekable();
        let why = match (&entry.request, own.peek()) {
            (Err(why), _) => why,
            (_, None) => SELECTS_NONE,
            _ => own.find_map(|(_, plan)| plan.refused.get(&entry.title).or(plan.held.as_ref()))?,
        };
        Some(format!("{}: {why}", entry.title))
    };
    entries.iter().filter_map(refusal).collect()
}

fn status<T: Tuning>(entry: &Entry<'_, T>, verdict: Verdict, now: Timestamp) -> Option<Step> {
    let (type_, reason, message) = match verdict {
        Verdict::InForce(message) => ("Success", "", message),
        Verdict::Coming(message) => ("Waiting", "NotRolledOut", message),
        Verdict::Stuck(message) | Verdict::Refused(message) => ("Failure", "", message),
    };
    let message = shorten(message);
    let metadata = entry.object.meta();
    let old = entry.object.status().cloned().unwrap_or_default();
    let mut conditions = Conditions::default();
    conditions.put(type_, old.conditions.get(type_).cloned());
    conditions.set(condition(type_, true, reason, &message, now));
    let is_new_failure = type_ == "Failure" && old.conditions.get(type_).is_none();
    let new = TuningStatus { observed_generation: metadata.generation, conditions };
    let write = Write::Status(patch::status(&old, &new, metadata)?);
    let event = is_new_failure.then(|| Event::warning("NotInForce", message));
    Some(Step { event, ..Step::new(T::KIND, metadata, write) })
}

/// The first of `wanted` that `found` does not have.
pub(super) fn missing<'a>(wanted: &'a Leaves, found: &Leaves) -> Option<&'a str> {
    // OpenShift writes `5m` as `5m0s`.
    let duration = |it: &Value| it.as_str()?.parse::<GoDuration>().ok();
    let is_same =
        |a: &Value, b: &Value| a == b || duration(a).is_some_and(|a| Some(a) == duration(b));
    let missing =
        wanted.iter().find(|(path, it)| !found.get(*path).is_some_and(|found| is_same(it, found)));
    missing.map(|(path, _)| path.as_str())
}

impl<T: Tuning> Judge<'_, T> {
    fn verdict(&mut self, entry: &Entry<'_, T>, pool: &Pool<'_>, plan: &Plan) -> Verdict {
        let (cluster, name) = (self.cluster, pool.name());
        let wanted = match (plan.refused.get(&entry.title), &entry.request) {
            (Some(why), _) | (_, Err(why)) => return Verdict::Refused(why.clone()),
            (None, Ok(request)) => leaves(&request.spec),
        };
        if let Ok(rendered) = &pool.rendered
            && let Some(path) = self.missing_from(&rendered.name, Some(&rendered.config), &wanted)
        {
            let why =
                plan.held.clone().unwrap_or_else(|| self.overrider(pool, path, &wanted[path]));
            return Verdict::Refused(format!("pool {name}: {why}"));
        }
        if let Some(target) = cluster.config(pool.target()) {
            let mut seen = BTreeSet::new();
            let unlike = pool
                .members
                .iter()
                .filter(|it| it.reported_error().is_some() || seen.insert(it.set_up()));
            let mut obstacles = unlike.map(|node| (node, T::obstacle(node, target, &wanted)));
            if let Some((node, Some(why))) = obstacles.find(|(_, why)| why.is_some()) {
                return Verdict::Refused(format!(
                    "it is not in force on Node {}: {why}",
                    node.name()
                ));
            }
        }

        let mut lacks =
            |config: &str| self.missing_from(config, cluster.config(config), &wanted).is_some();
        let is_unrendered = lacks(pool.target());
        let configs: BTreeSet<&str> = pool.members.iter().map(|node| node.current()).collect();
        let lacking: BTreeSet<&str> = configs.into_iter().filter(|config| lacks(config)).collect();
        if !is_unrendered && lacking.is_empty() {
            return Verdict::InForce(String::new());
        }
        let mut behind = pool.members.iter().filter(|node| lacking.contains(node.current()));
        let refusal = behind.find_map(|node| {
            let why = node
                .reported_error()
                .map(Into::into)
                .or(pool.refusal_of(node).map(String::from))?;
            Some(format!("Node {}: {why}", node.name()))
        });
        let problem = match (&pool.rendered, halt(pool.object)) {
            (Err(why), _) if is_unrendered => Some(format!("it cannot be rendered: {why}")),
            _ if pool.is_inherited => {
                Some(format!("it has not been handed over with the annotation {}", names::MANAGE))
            }
            (_, Some(halt)) => {
                Some(format!("it has halted, for Node {}: {}", halt.node, halt.reason))
            }
            _ => refusal,
        };
        match problem {
            Some(why) => Verdict::Stuck(format!("pool {name}: {why}")),
            None if pool.object.spec.paused => Verdict::Coming(format!("pool {name} is paused")),
            None => Verdict::Coming(format!("pool {name} is rolling it out")),
        }
    }

    fn missing_from<'w>(
        &mut self,
        name: &str,
        config: Option<&Config>,
        wanted: &'w Leaves,
    ) -> Option<&'w str> {
        let found = self.found.entry(name.into());
        missing(wanted, found.or_insert_with(|| config.map(T::found).unwrap_or_default()))
    }

    /// Says why the pool's rendered config does not have this value.
    fn overrider(&self, pool: &Pool<'_>, path: &str, value: &Value) -> String {
        let mut own = self.entries.iter().rev().filter(|it| it.selects(pool));
        let last =
            own.find_map(|it| Some((leaves(&it.request.as_ref().ok()?.spec).remove(path)?, it)));
        if let Some((_, last)) = last.filter(|(own, _)| own != value) {
            return format!("spec.{path}: is overridden by {}", last.title);
        }
        let wanted = Leaves::from([(path.into(), value.clone())]);
        let mut merged = Config::default();
        let mut was_there = false;
        for source in render::sources(self.cluster, pool.object).unwrap_or_default() {
            source.intact().into_iter().for_each(|config| merged.merge(config));
            let is_there = missing(&wanted, &T::found(&merged)).is_none();
            if was_there && !is_there {
                return format!("spec.{path}: is overridden by MachineConfig {}", source.name());
            }
            was_there = is_there;
        }
        format!(
            "spec.{path}: is overridden by a flag, a drop-in or another {} of the pool",
            T::kind(&())
        )
    }
}
