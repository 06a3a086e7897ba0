//! `plan`: what applying manifests would do. Nothing is changed.
//!
//! ```text
//! files ─ a dry run of apply ─> the fleet as it would be ─ play ─> Machines made and removed ─> evictions
//! ```

mod apply;
mod evictions;
mod files;
mod forecast;
mod page;
mod play;

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use serde_json::json;

use self::{files::Manifest, forecast::Forecast};
use crate::{
    Outcome,
    cluster::{Cluster, Survey},
    flags::{self, Place},
    output::Output,
    text::some_of,
};

pub async fn run(place: &Place, out: &Output, flags: &flags::Plan) -> anyhow::Result<Outcome> {
    let files = files::read(&flags.filename)?;
    let cluster = Cluster::connect(place).await?;
    let mut by_namespace: BTreeMap<String, Vec<Manifest>> = BTreeMap::new();
    for mut manifest in files.manifests {
        let subject = format!("{} {}", manifest.kind.name(), manifest.name);
        // kubectl's rule, and not the plugin's own default: it is kubectl that will apply the file.
        let namespace = match (&manifest.namespace, &place.namespace) {
            (Some(own), Some(named)) if own != named => {
                bail!("{subject} is in namespace {own}, and -n names {named}")
            }
            (Some(namespace), _) | (_, Some(namespace)) => namespace,
            (None, None) => cluster.context_namespace(),
        };
        manifest.object["metadata"]["namespace"] = json!(namespace);
        let others = by_namespace.entry(namespace.into()).or_default();
        let is_first = others.iter().all(|m| (m.kind, &m.name) != (manifest.kind, &manifest.name));
        ensure!(is_first, "{subject} is given twice; keep one");
        others.push(manifest);
    }

    let mut forecast = Forecast::default();
    for (namespace, manifests) in &by_namespace {
        foretell(&cluster.within(namespace), manifests, flags, &mut forecast).await?;
    }
    evict(&cluster, &mut forecast).await?;
    if !files.others.is_empty() {
        let others = some_of(&files.others, 5);
        forecast.notes.push(format!("Left out, as no Machine, set or deployment: {others}."));
    }
    out.show(&forecast, page::draw(&forecast, flags.all))?;
    Ok(if forecast.is_held_up() { Outcome::HeldUp } else { Outcome::Fine })
}

async fn foretell(
    cluster: &Cluster,
    manifests: &[Manifest],
    flags: &flags::Plan,
    forecast: &mut Forecast,
) -> anyhow::Result<()> {
    let before = Survey::take(cluster).await?.fleet();
    let (mut applied, mut touched) = (before.clone(), Vec::new());
    for manifest in manifests {
        let subject = || format!("{} {}", manifest.kind.name(), manifest.name);
        if let Some(gap) = before.gap(manifest.kind) {
            bail!("{}: {gap}", subject());
        }
        let outcome = apply::dry_run(cluster, manifest, flags).await.with_context(subject)?;
        applied.put(manifest.kind, &outcome.after);
        touched.extend(outcome.after.metadata.uid.clone());
        forecast.add_object(manifest.kind, outcome);
    }
    let played = play::play(applied.clone(), touched, Timestamp::now());
    forecast.add_play(&before, &applied, &played);
    Ok(())
}

async fn evict(cluster: &Cluster, forecast: &mut Forecast) -> anyhow::Result<()> {
    let pods = match evictions::pods(cluster, &forecast.drained_nodes()).await? {
        Ok(pods) => pods,
        Err(gap) => {
            forecast.notes.push(format!("{gap}, so evictions and budgets are not foretold."));
            return Ok(());
        }
    };
    forecast.add_pods(&pods);
    match evictions::budgets(cluster, &pods).await? {
        Ok(budgets) => forecast.budgets = Some(budgets),
        Err(gap) => forecast.notes.push(format!("{gap}, so one may block unforeseen.")),
    }
    Ok(())
}
