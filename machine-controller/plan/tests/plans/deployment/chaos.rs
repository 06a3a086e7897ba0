//! A deployment's worker and its sets' workers, one read or write at a time and in any order, with
//! the limits checked at each Machine that is made or deleted.

use std::{collections::BTreeMap, sync::Arc};

use fastrand::Rng;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use machine_api::{
    Machine, MachineSet,
    deployment::{CALLING_OFF, MachineDeployment, StrategyType},
};
use machine_plan::{
    deployment::{self, Change, Observed, SETTLING},
    set,
};

use super::site::Site;

pub struct Chaos {
    pub site: Site,
    pub rng: Rng,
    pub seed: u64,
    round: Option<Round>,
    workers: BTreeMap<String, SetWorker>,
    /// What has happened that no rollout could prevent, in all.
    pub harm: Harm,
    /// The limit under which sets were last grown, and the harm by the time that was planned.
    ceiling: Option<(usize, Harm)>,
    /// The same for the last time that they were shrunk.
    floor: Option<(usize, Harm)>,
    /// How many creates and deletes were checked against a limit.
    pub checked: usize,
    /// Shown if a check fails.
    trace: Vec<String>,
}

#[derive(Clone, Copy, Default)]
pub struct Harm {
    /// Ready Machines that failed, or that someone else deleted.
    pub lost: usize,
    /// Machines that someone else deleted, and that their set may replace at once.
    pub deleted: usize,
}

/// What the deployment's worker has read so far, each part at another time, and has yet to write.
struct Round {
    deployment: MachineDeployment,
    harm: Harm,
    /// The fewest that were available during its reads.
    available: usize,
    sets: Option<Vec<Arc<MachineSet>>>,
    machines: Option<Vec<Arc<Machine>>>,
    writes: Option<Vec<Change>>,
}

struct SetWorker {
    set: Arc<MachineSet>,
    unsent: Vec<set::Change>,
    /// With the time by which each lands. There is none while its sender lives to wait for it.
    sent: Vec<(set::Change, i64)>,
}

/// The most Machines that there may be and the fewest available, worked out apart from the planner.
pub fn bounds(deployment: &MachineDeployment) -> Option<(usize, usize)> {
    let (replicas, strategy) = (f64::from(deployment.spec.replicas), &deployment.spec.strategy);
    let limits = strategy.rolling_update.clone().unwrap_or_default();
    let number = |limit, default| match limit {
        Some(IntOrString::Int(number)) => f64::from(number),
        Some(IntOrString::String(text)) => {
            replicas * text.trim_end_matches('%').parse::<f64>().expect("a percentage") / 100.0
        }
        None => default,
    };
    let surge = number(limits.max_surge, 1.0).ceil();
    let unavailable = number(limits.max_unavailable, 0.0).floor();
    let unavailable = if surge + unavailable == 0.0 { 1.0 } else { unavailable };
    (strategy.type_ != Some(StrategyType::OnDelete))
        .then_some(((replicas + surge) as usize, (replicas - unavailable) as usize))
}

impl Drop for Chaos {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let last = &self.trace[self.trace.len().saturating_sub(25)..];
            eprintln!("{}\nRepeat it with SEEDS={}..{}", last.join("\n"), self.seed, self.seed + 1);
        }
    }
}

impl Chaos {
    pub fn new(site: Site, seed: u64) -> Self {
        Self {
            site,
            rng: Rng::with_seed(seed),
            seed,
            round: None,
            workers: BTreeMap::new(),
            harm: Harm::default(),
            ceiling: None,
            floor: None,
            checked: 0,
            trace: Vec::new(),
        }
    }

    /// Notes what has just happened, with each set's size and its Machines' states.
    pub fn record(&mut self, what: &str) {
        let site = &self.site;
        let state = |machine: &Arc<Machine>| match site.ready_for(machine) {
            _ if machine.is_deleting() => "deleting",
            Some(_) if site.is_available(machine) => "available",
            Some(_) => "ready",
            None => "unready",
        };
        let set = |set: &Arc<MachineSet>| {
            let states: Vec<_> = site.machines_of(set).map(state).collect();
            format!("{}={} [{}]", set.name_any(), set.spec.replicas, states.join(" "))
        };
        let sets: Vec<_> = site.sets.iter().map(set).collect();
        let (clock, bounds) = (site.clock, bounds(&site.deployment));
        self.trace.push(format!("{clock} s {what:8} {bounds:?} {}", sets.join(" ")));
    }

    pub fn any_machine(&mut self) -> Option<Arc<Machine>> {
        self.rng.choice(&self.site.machines).cloned()
    }

    /// One step of the controller, a Machine or the clock. `lag` makes sets slower.
    pub fn step(&mut self, lag: u32) {
        match self.rng.u32(..100) {
            0..35 => self.step_deployment(),
            35..70 if self.rng.u32(..=lag) == 0 => self.step_set(),
            70..88 => match self.any_machine() {
                Some(m) if m.is_deleting() => self.site.remove(&m.name_any()),
                Some(m) => self.site.join(&m.name_any()),
                None => {}
            },
            88..98 => self.tick(),
            98 => self.crash(),
            _ => {}
        }
    }

    /// What was sent still lands.
    fn crash(&mut self) {
        self.round = None;
        let last = self.site.clock + SETTLING.as_secs() as i64;
        for worker in self.workers.values_mut() {
            worker.unsent.clear();
            worker.sent.iter_mut().for_each(|(_, by)| *by = last.min(*by));
        }
    }

    /// Ends all that is under way.
    pub fn quiesce(&mut self) {
        self.crash();
        (0..SETTLING.as_secs()).for_each(|_| self.tick());
    }

    fn tick(&mut self) {
        self.site.clock += 1;
        let mut due = Vec::new();
        for worker in self.workers.values_mut() {
            let landing = worker.sent.extract_if(.., |(_, by)| *by <= self.site.clock);
            due.extend(landing.map(|(change, _)| (worker.set.clone(), change)));
        }
        due.iter().for_each(|(set, change)| self.land(set, change));
    }

    fn step_deployment(&mut self) {
        let Some(mut round) = self.round.take() else {
            let (deployment, harm) = (self.site.deployment.clone(), self.harm);
            let available = usize::MAX;
            self.round = Some(Round {
                deployment,
                harm,
                available,
                sets: None,
                machines: None,
                writes: None,
            });
            return;
        };
        if round.writes.is_none() {
            round.available = round.available.min(self.site.available());
        }
        match (&round.sets, &round.machines, &mut round.writes) {
            (None, ..) => round.sets = Some(self.site.sets.clone()),
            (_, None, _) => round.machines = Some(self.site.machines.clone()),
            (Some(sets), Some(machines), writes @ None) => {
                let seen =
                    Observed { deployment: &round.deployment, sets, machines, ..self.site.seen() };
                let mut changes = deployment::plan(seen, self.site.now());
                self.rng.shuffle(&mut changes);
                *writes = Some(changes);
            }
            (.., Some(writes)) => match writes.pop() {
                Some(change) if self.site.write(&change) => self.note(&round, &change),
                _ => return,
            },
        }
        self.round = Some(round);
    }

    /// Remembers the limits that a resize must keep. A set that is alone just follows `replicas`.
    fn note(&mut self, round: &Round, change: &Change) {
        let Change::Edit { old, new, .. } = change else { return };
        self.record("write");
        let others = || self.site.sets.iter().filter(|set| set.metadata.uid != old.metadata.uid);
        let has = |counts: fn(&Machine) -> bool| {
            others().any(|s| s.spec.replicas > 0 || self.site.machines_of(s).any(|m| counts(m)))
        };
        let (bounds, replicas) = (bounds(&round.deployment), round.deployment.spec.replicas);
        if new.spec.replicas > old.spec.replicas {
            assert!(new.spec.replicas <= replicas, "seed {}", self.seed);
            self.ceiling = bounds.filter(|_| has(|_| true)).map(|(most, _)| (most, round.harm));
        } else if new.spec.replicas < old.spec.replicas {
            let is_rollout = has(|m| !m.is_deleting()) || new.spec.replicas < replicas;
            // Where too few are available already, it must not make them fewer.
            let least = bounds.filter(|_| is_rollout).map(|(_, least)| least.min(round.available));
            self.floor = least.map(|least| (least, round.harm));
        }
    }

    fn step_set(&mut self) {
        let is_busy = |set: &&Arc<MachineSet>| {
            set.spec.replicas > 0
                || set.annotations().contains_key(CALLING_OFF)
                || self.site.machines_of(set).next().is_some()
                || self.workers.contains_key(&set.name_any())
        };
        let busy: Vec<_> = self.site.sets.iter().filter(is_busy).cloned().collect();
        let Some(set) = self.rng.choice(busy) else { return };
        let name = set.name_any();
        let Some(mut worker) = self.workers.remove(&name) else {
            self.site.advance_set(&name);
            let set = self.site.set(&name).expect("a set").clone();
            let mut unsent = self.site.plan_set(&set);
            unsent.reverse();
            if !unsent.is_empty() {
                self.workers.insert(name, SetWorker { set, unsent, sent: Vec::new() });
            }
            return;
        };
        // As the runtime does, it sends no more once its set has been edited.
        if worker.set.spec != set.spec {
            worker.unsent.clear();
        }
        if !worker.sent.is_empty() && (worker.unsent.is_empty() || self.rng.bool()) {
            let (change, _) = worker.sent.swap_remove(self.rng.usize(..worker.sent.len()));
            self.land(&worker.set, &change);
        } else if let Some(change) = worker.unsent.pop() {
            worker.sent.push((change, i64::MAX));
        }
        if !worker.sent.is_empty() || !worker.unsent.is_empty() {
            self.workers.insert(name, worker);
        }
    }

    fn land(&mut self, set: &MachineSet, change: &set::Change) {
        let (seed, available) = (self.seed, self.site.available());
        assert!(!matches!(change, set::Change::Reown(..)), "seed {seed}: {change:?}");
        // Someone else's deletion has taken the surplus, and the set's own now comes on top of it.
        let live = self.site.machines_of(set).filter(|machine| !machine.is_deleting()).count();
        if matches!(change, set::Change::Delete(_)) && live <= set.spec.replicas as usize {
            self.harm.deleted += 1;
            self.harm.lost += 1;
        }
        self.site.write_for_set(set, change);
        self.record("set");
        let (site, now) = (&self.site, self.harm);
        if let set::Change::Create(_) = change {
            assert!(site.set(&set.name_any()).is_some(), "seed {seed}: its set was pruned");
            let Some((ceiling, then)) = self.ceiling else { return };
            let (has, most) = (site.machines.len(), ceiling + now.deleted - then.deleted);
            assert!(has <= most, "seed {seed}: {has} Machines, and at most {most} allowed");
            self.checked += 1;
        } else if let Some((floor, then)) = self.floor.filter(|_| site.available() < available) {
            let (has, lost) = (site.available(), now.lost - then.lost);
            assert!(has + lost >= floor, "seed {seed}: {has} available, not {floor}");
            self.checked += 1;
        }
    }
}
