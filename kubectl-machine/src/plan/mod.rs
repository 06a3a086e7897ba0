//! `plan`: what applying manifests would do. Nothing is changed.
//!
//! ```text
//! files ─ a dry run of apply ─> the fleet as it would be ─ simulate ─> Machines made and removed ─> evictions
//! ```

mod apply;
pub mod evictions;
mod files;
mod forecast;
mod page;
mod simulation;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use serde_json::json;

use self::{files::Manifest, forecast::Forecast};
use crate::{
    Outcome,
    cluster::{Cluster, Kind, Snapshot},
    disruption::protecting_pods,
    flags::{self, Connection},
    fleet::uid,
    output::Output,
    text::some_of,
};

pub async fn run(
    connection: &Connection,
    out: &Output,
    flags: &flags::Plan,
) -> anyhow::Result<Outcome> {
    let files = files::read(&flags.filename)?;
    let cluster = Cluster::connect(connection).await?;
    let mut by_namespace: BTreeMap<String, Vec<Manifest>> = BTreeMap::new();
    let mut given = BTreeSet::new();
    for mut manifest in files.manifests {
        let subject = format!("{} {}", manifest.kind, manifest.name);
        // kubectl's rule, and not the plugin's own default: it is kubectl that will apply the file.
        let namespace = match (&manifest.namespace, &connection.namespace) {
            (Some(own), Some(named)) if own != named => {
                bail!("{subject} is in namespace {own}, and -n names {named}")
            }
            (Some(namespace), _) | (_, Some(namespace)) => namespace,
            (None, None) => cluster.context_namespace(),
        };
        manifest.object["metadata"]["namespace"] = json!(namespace);
        let is_first = given.insert((namespace.to_owned(), subject.clone()));
        ensure!(is_first, "{subject} is given twice; keep one");
        by_namespace.entry(namespace.into()).or_default().push(manifest);
    }

    let mut forecast = Forecast::default();
    for (namespace, manifests) in by_namespace {
        predict(&cluster.within(&namespace), manifests, flags, &mut forecast).await?;
    }
    evictions::predict(&cluster, &mut forecast).await?;
    if !files.others.is_empty() {
        let others = some_of(&files.others, 5);
        forecast
            .notes
            .push(format!("Left out, as no Machine, set, deployment or budget: {others}."));
    }
    out.show(&forecast, page::draw(&forecast, flags.all))?;
    Ok(if forecast.is_held_up() { Outcome::HeldUp } else { Outcome::Fine })
}

async fn predict(
    cluster: &Cluster,
    manifests: Vec<Manifest>,
    flags: &flags::Plan,
    forecast: &mut Forecast,
) -> anyhow::Result<()> {
    let before = Snapshot::take(cluster).await?.fleet();
    let mut applied = before.clone();
    let mut touched = BTreeSet::new();
    let has_budget = manifests.iter().any(|manifest| manifest.kind == Kind::DisruptionBudget);
    for manifest in manifests {
        let subject = || format!("{} {}", manifest.kind, manifest.name);
        if let Some(unlisted) = before.unlisted(manifest.kind) {
            bail!("{}: {unlisted}", subject());
        }
        let outcome = apply::dry_run(cluster, &manifest, flags).await.with_context(subject)?;
        applied.put(manifest.kind, &outcome.after);
        touched.extend(outcome.after.metadata.uid.clone());
        forecast.add_object(manifest.kind, outcome);
    }
    if has_budget {
        // A budget may hold back, or let go, work that other manifests began.
        touched.extend(applied.deployments.iter().map(|it| uid(&**it).to_owned()));
    }
    let now = Timestamp::now();
    let mut read = BTreeSet::new();
    // A pod that protects its Node makes a rollout choose others, whose pods must then be read in turn.
    let simulated = loop {
        let simulated = simulation::simulate(applied.clone(), touched.clone(), now);
        let chosen = simulated.chosen_nodes.iter().filter(|node| before.nodes.contains_key(*node));
        let unread = chosen.filter(|node| read.insert((*node).clone())).map(String::as_str);
        // If pods may not be read, the forecast of evictions says so.
        let found = protecting_pods(cluster, unread).await?.unwrap_or_default();
        if found.is_empty() {
            break simulated;
        }
        applied.protecting_pods.extend(found);
    };
    forecast.add_simulation(&before, &applied, simulated);
    Ok(())
}
