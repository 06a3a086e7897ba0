//! OpenShift's three series for each check.

use std::{collections::BTreeMap, fmt};

use machine_plan::health::is_short_circuited;
use prometheus_client::{
    encoding::{DescriptorEncoder, NoLabelSet},
    metrics::MetricType,
};

use super::{gauges, named};
use crate::cache::Cache;

#[derive(Default)]
struct Figures {
    covered: i64,
    is_short_circuited: bool,
    repairs: u64,
}

/// `repairs` has how many each check has begun in this process, by its UID.
pub(super) fn encode(
    out: &mut DescriptorEncoder,
    cache: &Cache,
    repairs: &BTreeMap<String, u64>,
) -> fmt::Result {
    // Namesakes of the two forms have the same labels, and so share their series.
    let mut checks = BTreeMap::<String, Figures>::new();
    for check in cache.checks.iter().flat_map(|(_, checks)| checks.objects_in("")) {
        let figures = checks.entry(kit_plan::key(&check.metadata)).or_default();
        let status = check.status.as_ref();
        figures.covered += i64::from(status.and_then(|it| it.expected_machines).unwrap_or(0));
        figures.is_short_circuited |= status.is_some_and(is_short_circuited);
        figures.repairs +=
            check.metadata.uid.as_ref().and_then(|uid| repairs.get(uid)).unwrap_or(&0);
    }
    gauges(
        out,
        "mapi_machinehealthcheck_nodes_covered",
        "How many Machines a health check selects.",
        checks.iter().map(|(key, it)| (named(key), it.covered)),
    )?;
    gauges(
        out,
        "mapi_machinehealthcheck_short_circuit",
        "Whether more of a health check's Machines are unhealthy than it allows.",
        checks.iter().map(|(key, it)| (named(key), it.is_short_circuited.into())),
    )?;
    let mut family = out.encode_descriptor(
        "mapi_machinehealthcheck_remediation_success",
        "How many repairs a health check has begun.",
        None,
        MetricType::Counter,
    )?;
    checks.iter().try_for_each(|(key, it)| {
        family.encode_family(&named(key))?.encode_counter::<NoLabelSet, _, u64>(&it.repairs, None)
    })
}
