//! Prometheus metrics. Those named `mapi_*` are OpenShift's, label for label.

mod health;

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use actuator_api::{Error, ErrorKind};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kit_plan::meta;
use machine_api::{Machine, MachineSetStatus, Phase, fleet::Orphan};
use machine_plan::{machine::Verb, routing::Provider};
use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{MetricType, counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

use crate::cache::Cache;

const API_VERSION: &str = "machine.openshift.io/v1beta1";
const PHASE_BUCKETS: [f64; 13] =
    [5., 10., 20., 30., 60., 90., 120., 180., 240., 300., 360., 480., 600.];
const CALL_BUCKETS: [f64; 10] = [0.01, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 25.];

type Labels = Vec<(&'static str, String)>;
/// For each Machine, how often each verb has failed with each kind of error.
type Failures = Arc<Mutex<BTreeMap<String, Vec<(Verb, ErrorKind, i64)>>>>;
/// How many repairs each health check has begun in this process, by its UID.
type Repairs = Arc<Mutex<BTreeMap<String, u64>>>;

pub(crate) struct Metrics {
    phases: Family<Labels, Histogram>,
    call_seconds: Family<Labels, Histogram>,
    call_errors: Family<Labels, Counter>,
    providers_up: Family<Labels, Gauge>,
    orphans: Family<Labels, Gauge>,
    failures: Failures,
    repairs: Repairs,
}

impl Metrics {
    pub fn new(cache: Arc<OnceLock<Arc<Cache>>>) -> (Arc<Self>, Registry) {
        let metrics = Self {
            phases: Family::new_with_constructor(|| Histogram::new(PHASE_BUCKETS)),
            call_seconds: Family::new_with_constructor(|| Histogram::new(CALL_BUCKETS)),
            call_errors: Family::default(),
            providers_up: Family::default(),
            orphans: Family::default(),
            failures: Failures::default(),
            repairs: Repairs::default(),
        };
        let mut registry = Registry::default();
        registry.register(
            "mapi_machine_phase_transition_seconds",
            "From a Machine's creation to its entering a phase",
            metrics.phases.clone(),
        );
        registry.register(
            "millwright_provider_call_seconds",
            "How long calls to providers take",
            metrics.call_seconds.clone(),
        );
        registry.register(
            "millwright_provider_call_errors",
            "Calls to providers that failed",
            metrics.call_errors.clone(),
        );
        registry.register(
            "millwright_provider_up",
            "Whether a provider is answering",
            metrics.providers_up.clone(),
        );
        registry.register(
            "millwright_orphaned_instances",
            "Instances that bear a Machine's UID, and have no Machine",
            metrics.orphans.clone(),
        );
        registry.register_collector(Box::new(Inventory {
            cache,
            failures: metrics.failures.clone(),
            repairs: metrics.repairs.clone(),
        }));
        (Arc::new(metrics), registry)
    }

    pub fn entered(&self, machine: &Machine, phase: &str) {
        if phase != Phase::Deleting.as_str() {
            let age = Timestamp::now().duration_since(machine.created());
            self.phases.get_or_create(&vec![("phase", phase.into())]).observe(age.as_secs_f64());
        }
    }

    pub fn provider_seen(&self, provider: &Provider) {
        self.providers_up
            .get_or_create(&vec![("url", provider.url.clone())])
            .set(provider.down.is_none().into());
    }

    pub fn count_orphans<'a>(
        &self,
        providers: &[Provider],
        orphans: impl Iterator<Item = &'a Orphan>,
    ) {
        let described = providers.iter().filter_map(|provider| provider.description.as_ref());
        let mut counts: BTreeMap<&str, i64> = described.map(|it| (it.name.as_str(), 0)).collect();
        orphans.for_each(|orphan| *counts.entry(&orphan.provider).or_default() += 1);
        for (provider, count) in counts {
            self.orphans.get_or_create(&vec![("provider", provider.into())]).set(count);
        }
    }

    pub fn called(&self, provider: &Provider, call: &str, took: Duration, error: Option<&Error>) {
        let name =
            provider.description.as_ref().map_or(&provider.url, |description| &description.name);
        let mut labels = vec![("provider", name.clone()), ("call", call.into())];
        self.call_seconds.get_or_create(&labels).observe(took.as_secs_f64());
        if let Some(error) = error {
            labels.push(("kind", error.kind.as_str().into()));
            self.call_errors.get_or_create(&labels).inc();
        }
    }

    pub fn call_failed(&self, machine: &str, verb: Verb, kind: ErrorKind) {
        let mut failures = self.failures.lock();
        let counts = failures.entry(machine.into()).or_default();
        match counts.iter_mut().find(|count| (count.0, count.1) == (verb, kind)) {
            Some(count) => count.2 += 1,
            None => counts.push((verb, kind, 1)),
        }
    }

    /// Drops the series of a Machine that has gone.
    pub fn forget(&self, machine: &str) {
        self.failures.lock().remove(machine);
    }

    pub fn count_repair(&self, check_uid: String) {
        *self.repairs.lock().entry(check_uid).or_default() += 1;
    }

    pub fn forget_check(&self, uid: &str) {
        self.repairs.lock().remove(uid);
    }
}

/// The series that are worked out at each scrape. A standby has none.
#[derive(derive_more::Debug)]
#[debug("Inventory")]
struct Inventory {
    cache: Arc<OnceLock<Arc<Cache>>>,
    failures: Failures,
    repairs: Repairs,
}

fn gauges(
    out: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    series: impl IntoIterator<Item = (Labels, i64)>,
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
    series
        .into_iter()
        .try_for_each(|(labels, value)| family.encode_family(&labels)?.encode_gauge(&value))
}

fn count(out: &mut DescriptorEncoder, name: &str, help: &str, count: usize) -> fmt::Result {
    out.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&(count as i64))
}

fn named(key: &str) -> Labels {
    let (namespace, name) = key.split_once('/').unwrap_or_default();
    vec![("name", name.into()), ("namespace", namespace.into())]
}

fn created(meta: &ObjectMeta, more: &[(&'static str, Option<&str>)]) -> (Labels, i64) {
    let mut labels = named(&kit_plan::key(meta));
    labels.push(("api_version", API_VERSION.into()));
    labels.extend(more.iter().map(|(label, value)| (*label, value.unwrap_or_default().into())));
    (labels, meta::created(meta).as_second())
}

impl Collector for Inventory {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let Some(cache) = self.cache.get() else { return Ok(()) };
        let is_up = cache.readiness().is_ok();
        let kinds = ["mapi_machine_items", "mapi_machineset_items"]
            .map(|kind| (vec![("kind", kind.into())], is_up.into()));
        gauges(
            &mut out,
            "mapi_mao_collector_up",
            "Whether the figures of a kind are known.",
            kinds,
        )?;
        if is_up {
            machines(&mut out, cache)?;
            sets(&mut out, cache)?;
            health::encode(&mut out, cache, &self.repairs.lock())?;
        }
        // These only grow, but as counters the format would add _total to their names.
        let failures = self.failures.lock();
        for verb in [Verb::Create, Verb::Update, Verb::Delete] {
            let series = failures.iter().flat_map(|(key, counts)| {
                counts.iter().filter(|count| count.0 == verb).map(|(_, kind, count)| {
                    ([named(key), vec![("reason", kind.as_str().into())]].concat(), *count)
                })
            });
            let name = format!("mapi_instance_{}_failed", verb.to_string().to_lowercase());
            let help = format!("How often {verb} has failed for a Machine.");
            gauges(&mut out, &name, &help, series)?;
        }
        Ok(())
    }
}

fn machines(out: &mut DescriptorEncoder, cache: &Cache) -> fmt::Result {
    let all = cache.machines.objects_in("");
    count(out, "mapi_machine_items", "How many Machines there are.", all.len())?;
    let series = all.iter().map(|machine| {
        // One that no provider serves never gets a phase, and must still raise alerts.
        let phase = machine.status.as_ref().and_then(|status| status.phase.as_deref());
        let node = machine.node_ref().and_then(|to| to.name.as_deref());
        let more = [("spec_provider_id", machine.provider_id()), ("node", node), ("phase", phase)];
        created(&machine.metadata, &more)
    });
    gauges(out, "mapi_machine_created_timestamp_seconds", "When a Machine was made.", series)
}

fn sets(out: &mut DescriptorEncoder, cache: &Cache) -> fmt::Result {
    let all = cache.sets.objects_in("");
    count(out, "mapi_machineset_items", "How many MachineSets there are.", all.len())?;
    let series = all.iter().map(|set| created(&set.metadata, &[]));
    gauges(
        out,
        "mapi_machineset_created_timestamp_seconds",
        "When a MachineSet was made.",
        series,
    )?;

    let mut replicas = |suffix: &str, count: fn(&MachineSetStatus) -> Option<i32>| {
        let series = all.iter().map(|set| {
            let count = set.status.as_ref().and_then(count).unwrap_or(0);
            (named(&kit_plan::key(&set.metadata)), count.into())
        });
        let name = format!("mapi_machine_set_status_replicas{suffix}");
        gauges(out, &name, "A count from a MachineSet's status.", series)
    };
    replicas("", |status| status.replicas)?;
    replicas("_ready", |status| status.ready_replicas)?;
    replicas("_available", |status| status.available_replicas)
}
