//! What KubeletConfigs and ContainerRuntimeConfigs share: all of one kind that select a pool make one MachineConfig.
//!
//! A bad one is left out, unless the MachineConfig holds an earlier version of it. Leaving it out would then reboot
//! the pool for a typing mistake, so the MachineConfig stays as it is, and the others are told why.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kit_plan::Parsed;
use kube::{
    Resource, ResourceExt,
    core::{Selector, SelectorExt},
};
use machine_config_api::{TuningStatus, names};
use serde_json::Value;

use crate::{
    Cluster, Config, Kind, Source, Step, Write,
    cluster::{annotation, name, require_readable},
    node::Node,
    pool::Pool,
    render,
    settings::Leaves,
};

pub(super) const SELECTS_NONE: &str = "spec.machineConfigPoolSelector: selects no pool";
/// If they do not all go together, the time to find those that do grows with the square of their number.
const MOST_FOR_A_POOL: usize = 100;

/// A kind of resource that tunes one program on the nodes of some pools.
pub(super) trait Tuning: Resource<DynamicType = ()> + Sized {
    const KIND: Kind;
    /// Its MachineConfigs are named `99-POOL` and this.
    const SUFFIX: &str;

    /// `None` if the cluster has no such kind.
    fn all(cluster: &Cluster) -> Option<&[Parsed<Self>]>;
    fn selector(&self) -> Option<&LabelSelector>;
    fn status(&self) -> Option<&TuningStatus>;
    fn read(&self) -> Result<Request, String>;
    /// Later specs prevail. Each is a [`Request::spec`].
    fn generate(site: &Site<'_>, specs: &[&Value]) -> Result<Config, String>;
    /// What a rendered config puts in force, by the paths that a spec has for it.
    fn found(config: &Config) -> Leaves;
    /// Why `wanted` would not be in force on this node, even if it had `config`.
    fn obstacle(node: &Node, config: &Config, wanted: &Leaves) -> Option<String>;
}

pub(super) struct Request {
    /// The spec, checked, and without its selector and whatever says nothing.
    pub spec: Value,
    pub warnings: Vec<String>,
}

/// An object of such a kind, read once.
pub(super) struct Entry<'a, T> {
    pub object: &'a Parsed<T>,
    /// Such as `KubeletConfig dense-workers`.
    pub title: String,
    pub selector: Result<Selector, String>,
    pub request: Result<Request, String>,
}

/// The pool that a MachineConfig is generated for.
pub(super) struct Site<'a> {
    pub pool: &'a str,
    pub members: &'a [&'a Node],
    /// What the pool has without any object of the kind.
    pub base: Config,
    /// What was last generated for it.
    pub stored: Option<&'a Source>,
}

/// What becomes of one pool's MachineConfig.
#[derive(Default)]
pub(super) struct Plan {
    /// What it should say, and the titles of what that is made from. `None` if it is held, or not needed.
    config: Option<(Config, String)>,
    /// Why it stays as it is.
    pub held: Option<String>,
    /// Why objects are left out, by their titles.
    pub refused: BTreeMap<String, String>,
}

pub(super) fn is_generated<T: Tuning>(source: &Source) -> bool {
    source.name().starts_with("99-") && source.name().contains(T::SUFFIX)
}

fn generated_name<T: Tuning>(pool: &Pool<'_>) -> String {
    format!("99-{}{}", pool.name(), T::SUFFIX)
}

/// One that is being deleted counts as gone: OpenShift's finalizer may hold it for ever.
fn present<'a, T: Tuning + 'a>(cluster: &'a Cluster) -> impl Iterator<Item = &'a Parsed<T>> {
    T::all(cluster).unwrap_or_default().iter().filter(|it| it.meta().deletion_timestamp.is_none())
}

fn read_selector<T: Tuning>(object: &Parsed<T>) -> Result<Selector, String> {
    require_readable(object)?;
    let selector = render::selector("spec.machineConfigPoolSelector", object.selector())?;
    selector.ok_or(format!("{SELECTS_NONE}, since it is empty"))
}

impl<'a, T: Tuning> Entry<'a, T> {
    fn new(object: &'a Parsed<T>) -> Self {
        let selector = read_selector(object);
        let request = selector.clone().and_then(|_| object.read());
        Self { object, title: format!("{} {}", T::kind(&()), name(&**object)), selector, request }
    }

    pub fn selects(&self, pool: &Pool<'_>) -> bool {
        self.selector.as_ref().is_ok_and(|it| it.matches(pool.object.labels()))
    }
}

/// For each object, the names of the pools that it selects.
pub(super) fn selections<T: Tuning>(cluster: &Cluster) -> Vec<BTreeSet<String>> {
    let pools_of = |selector: Selector| {
        let pools = cluster.pools.iter().filter(|pool| selector.matches(pool.labels()));
        pools.map(|pool| pool.name_any()).collect()
    };
    present::<T>(cluster).flat_map(read_selector).map(pools_of).collect()
}

/// Every object, or in a narrowed pass those that can bear on its pools.
pub(super) fn entries<'a, T: Tuning>(
    cluster: &'a Cluster,
    pools: &[Pool<'_>],
) -> Vec<Entry<'a, T>> {
    let bears = |object: &&Parsed<T>| match (&cluster.focus, read_selector(object)) {
        (Some(_), Ok(selector)) => pools.iter().any(|pool| selector.matches(pool.object.labels())),
        _ => true,
    };
    present::<T>(cluster).filter(bears).map(Entry::new).collect()
}

pub(super) fn steps<T: Tuning>(cluster: &Cluster, pools: &[Pool<'_>]) -> Vec<Step> {
    if T::all(cluster).is_none() {
        return Vec::new();
    }
    let entries = entries::<T>(cluster, pools);
    let ours = cluster.configs.values().filter(|it| it.is_ours() && is_generated::<T>(it));
    let mut unwanted = BTreeMap::from_iter(ours.map(|it| (it.name(), it)));
    if cluster.focus.is_some() {
        unwanted.retain(|name, _| pools.iter().any(|pool| *name == generated_name::<T>(pool)));
    }
    let mut steps = Vec::new();
    for pool in pools {
        let plan = Plan::new(cluster, pool, &entries);
        let name = generated_name::<T>(pool);
        if plan.config.is_some() || plan.held.is_some() {
            unwanted.remove(name.as_str());
        }
        if let Some((config, instead)) = &plan.config {
            steps.extend(super::ensure(cluster, &name, pool.name(), config, instead));
        }
    }
    let going = unwanted.values().filter(|it| it.object.metadata.deletion_timestamp.is_none());
    steps.extend(going.map(|it| Step::new(Kind::Config, &it.object.metadata, Write::Delete)));
    steps
}

impl Plan {
    pub fn new<T: Tuning>(cluster: &Cluster, pool: &Pool<'_>, entries: &[Entry<'_, T>]) -> Self {
        let stored = cluster.configs.get(&generated_name::<T>(pool)).filter(|it| it.is_ours());
        let made_from = stored.and_then(|it| annotation(&it.object.metadata, names::EDIT_INSTEAD));
        let made_from =
            BTreeSet::from_iter(made_from.into_iter().flat_map(|all| all.split(" or ")));
        let is_stored = |title: &str| made_from.contains(title);

        let mut plan = Self::default();
        let mut readable = Vec::new();
        for entry in entries {
            if entry.selects(pool) || (entry.selector.is_err() && is_stored(&entry.title)) {
                match &entry.request {
                    Ok(_) if readable.len() == MOST_FOR_A_POOL => {
                        let (name, kind) = (pool.name(), T::kind(&()));
                        let why = format!(
                            "pool {name} has {MOST_FOR_A_POOL} {kind}s already; combine some of them"
                        );
                        plan.refused.insert(entry.title.clone(), why);
                    }
                    Ok(request) => readable.push((entry.title.as_str(), &request.spec)),
                    Err(why) => _ = plan.refused.insert(entry.title.clone(), why.clone()),
                }
            }
        }
        if !readable.is_empty() {
            match base::<T>(cluster, pool) {
                Ok(base) => {
                    let stored = stored.map(AsRef::as_ref);
                    let site = Site { pool: pool.name(), members: &pool.members, base, stored };
                    plan.combine::<T>(&site, &readable);
                }
                Err(why) => plan.held = Some(why),
            }
        }
        if let Some(bad) = plan.refused.keys().find(|title| is_stored(title)) {
            plan.held = Some(format!("it is held back until {bad} is mended or deleted"));
            plan.config = None;
        }
        plan
    }

    /// Takes all of them if they go together, and otherwise each that goes with those before it.
    fn combine<T: Tuning>(&mut self, site: &Site<'_>, all: &[(&str, &Value)]) {
        let generate = |some: &[(&str, &Value)]| {
            let (titles, specs): (Vec<_>, Vec<_>) = some.iter().copied().unzip();
            T::generate(site, &specs).map(|config| (config, titles.join(" or ")))
        };
        self.config = generate(all).ok();
        if self.config.is_some() {
            return;
        }
        let mut taken = Vec::new();
        for one in all {
            taken.push(*one);
            match generate(&taken) {
                Ok(config) => self.config = Some(config),
                Err(why) => {
                    taken.pop();
                    self.refused.insert(one.0.into(), why);
                }
            }
        }
    }
}

/// [`Site::base`], or why nothing can be generated for the pool.
fn base<T: Tuning>(cluster: &Cluster, pool: &Pool<'_>) -> Result<Config, String> {
    let generated = generated_name::<T>(pool);
    let mut others = cluster.configs.values().filter(|it| !it.is_ours());
    if let Some(other) = others.find(|it| it.name().starts_with(&generated)) {
        let other = other.name();
        return Err(format!(
            "MachineConfig {other} is not Millwright's; delete it to have this take effect"
        ));
    }
    let labels = [(names::ROLE.to_owned(), pool.name().to_owned())].into();
    if !render::config_selector(pool.object)?.is_some_and(|it| it.matches(&labels)) {
        return Err(format!(
            "spec.machineConfigSelector: does not select {}={}",
            names::ROLE,
            pool.name()
        ));
    }
    let mut base = Config::default();
    for source in render::sources(cluster, pool.object)? {
        if !is_generated::<T>(source) {
            base.merge(
                source
                    .intact()
                    .ok_or(format!("MachineConfig {} must be mended first", source.name()))?,
            );
        }
    }
    render::check_size(&base).map(|()| base)
}

impl Site<'_> {
    /// Passes if the kind reaches some member. The others refuse the config one by one.
    ///
    /// A pool that was once known stays so. Otherwise one that is scaled to zero would lose its settings, and its next
    /// nodes would reboot twice.
    pub fn require_reachable(
        &self,
        was_known: bool,
        obstacle: fn(&Node) -> Option<String>,
    ) -> Result<(), String> {
        let mut reported = self.members.iter().filter(|node| node.layout().is_some());
        if was_known || reported.clone().any(|node| obstacle(node).is_none()) {
            return Ok(());
        }
        let why = reported
            .next()
            .and_then(|node| Some(format!("Node {}: {}", node.name(), obstacle(node)?)));
        let unreported = "the kind of its nodes is not known until the daemon of one has reported";
        Err(format!(
            "nothing is changed in pool {}: {}",
            self.pool,
            why.as_deref().unwrap_or(unreported)
        ))
    }
}
