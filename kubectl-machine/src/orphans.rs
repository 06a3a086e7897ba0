//! `orphans`: instances with no Machine, and a person's command to delete them.
//!
//! ```text
//! fleet.json ─ chosen, confirmed ─> delete.json ─ the controller deletes ─> fleet.json
//! ```

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use jiff::Timestamp;
use machine_api::fleet::{CONFIG_MAP, Orphan, Report, TO_DELETE};
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    Outcome,
    cluster::{Cluster, Kind, Raw},
    flags, fleet,
    output::{self, Output},
    text::{Line, Page, Tone, age, count},
};

const POLL: Duration = Duration::from_millis(500);

/// The controller's ConfigMap.
struct FleetConfigMap {
    map: Raw,
    report: Report,
    asked: Vec<Orphan>,
}

impl FleetConfigMap {
    async fn read(cluster: &Cluster) -> anyhow::Result<Self> {
        let missing = || {
            anyhow!(
                "no controller has reported in the ConfigMap {CONFIG_MAP} of namespace {}; name the controller's namespace with -n",
                cluster.namespace
            )
        };
        let map = cluster.fleet_report().await?.ok_or_else(missing)?;
        let report = fleet::report(&map, &cluster.namespace).ok_or_else(missing)?;
        // The controller cannot act on an unreadable request either, so it may be written over.
        let asked = fleet::document(&map, TO_DELETE).and_then(Result::ok).unwrap_or_default();
        Ok(Self { report: report.map_err(anyhow::Error::msg)?, asked, map })
    }

    fn is_asked(&self, orphan: &Orphan) -> bool {
        self.asked.iter().any(|asked| asked.is_same(orphan))
    }

    fn outcome(&self, orphan: &Orphan) -> Deletion {
        let listed = self.report.orphans.iter().find(|listed| listed.is_same(orphan));
        let result = match listed {
            _ if self.is_asked(orphan) => Progress::Pending,
            Some(_) => Progress::Failed,
            None => Progress::Gone,
        };
        Deletion {
            orphan: listed.unwrap_or(&Orphan { error: None, ..orphan.clone() }).clone(),
            result,
        }
    }
}

#[derive(Serialize)]
struct Deletion {
    #[serde(flatten)]
    orphan: Orphan,
    result: Progress,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
enum Progress {
    /// Deleted, or found to be no orphan after all.
    Gone,
    Failed,
    Pending,
}

fn id(orphan: &Orphan) -> &str {
    if orphan.provider_id.is_empty() { &orphan.machine_name } else { &orphan.provider_id }
}

pub async fn run(
    cluster: &Cluster,
    out: &Output,
    flags: &flags::Orphans,
) -> anyhow::Result<Outcome> {
    let stored = FleetConfigMap::read(cluster).await?;
    let Report { orphans, more_orphans, blind_spots, .. } = &stored.report;
    if let Some(stray) = flags.ids.iter().find(|named| !orphans.iter().any(|o| id(o) == *named)) {
        bail!("{stray} is not among the orphans; `kubectl machine orphans` lists them");
    }
    let mut chosen = orphans.clone();
    chosen
        .retain(|orphan| flags.ids.is_empty() || flags.ids.iter().any(|named| named == id(orphan)));
    let page = list(&stored, &chosen);
    if !flags.delete {
        let data =
            json!({"orphans": chosen, "moreOrphans": more_orphans, "blindSpots": blind_spots});
        return out.show(&data, page).map(|()| Outcome::Fine);
    }
    if chosen.is_empty() {
        return out.show(&json!({"deletions": []}), page).map(|()| Outcome::Fine);
    }
    let instances = count(chosen.len(), "instance");
    if !flags.yes {
        let question = format!("Delete {instances} from the cloud, for good?");
        match output::confirm(&page, &question)? {
            Some(true) => {}
            Some(false) => bail!("nothing was deleted"),
            None => bail!("there is no terminal to ask on; add --yes to delete {instances}"),
        }
    }

    ask(cluster, &chosen).await?;
    output::remark(&format!("Asked the controller to delete {instances}."));
    let (deletions, more) = wait(cluster, &chosen, flags.timeout).await?;
    out.show(&json!({"deletions": deletions}), results(&deletions, more))?;
    let any = |progress| deletions.iter().any(|deletion| deletion.result == progress);
    Ok(match (any(Progress::Failed), any(Progress::Pending)) {
        (true, _) => Outcome::Failed,
        (_, true) => Outcome::HeldUp,
        _ => Outcome::Fine,
    })
}

/// Adds to what others have asked for. Only what the person saw is added, however the report changes.
async fn ask(cluster: &Cluster, chosen: &[Orphan]) -> anyhow::Result<()> {
    for _ in 0..20 {
        let stored = FleetConfigMap::read(cluster).await?;
        let new = chosen.iter().filter(|orphan| !stored.is_asked(orphan));
        let new = new.map(|orphan| Orphan { error: None, ..orphan.clone() });
        let asked: Vec<Orphan> = stored.asked.iter().cloned().chain(new).collect();
        let patch = json!({
            "metadata": {"resourceVersion": stored.map.metadata.resource_version},
            "data": {TO_DELETE: serde_json::to_string(&asked)?},
        });
        let home = cluster.within(stored.map.metadata.namespace.as_deref().unwrap_or_default());
        if home.patch(Kind::ConfigMap, CONFIG_MAP, &patch).await? {
            return Ok(());
        }
    }
    bail!("the ConfigMap {CONFIG_MAP} keeps changing; nothing was asked for")
}

/// Gives each outcome, and how many orphans the report has no room for.
async fn wait(
    cluster: &Cluster,
    chosen: &[Orphan],
    limit: Duration,
) -> anyhow::Result<(Vec<Deletion>, usize)> {
    let began = Instant::now();
    loop {
        let stored = FleetConfigMap::read(cluster)
            .await
            .context("the request stands, with no outcome yet")?;
        let deletions: Vec<Deletion> = chosen.iter().map(|orphan| stored.outcome(orphan)).collect();
        if began.elapsed() >= limit || deletions.iter().all(|d| d.result != Progress::Pending) {
            return Ok((deletions, stored.report.more_orphans));
        }
        sleep(POLL).await;
    }
}

fn list(stored: &FleetConfigMap, orphans: &[Orphan]) -> Page {
    let mut page = Page::default();
    let now = Timestamp::now();
    let row = |orphan: &Orphan| {
        let asked = if stored.is_asked(orphan) { "to be deleted" } else { "" };
        [
            Tone::Strong.of(id(orphan)),
            Line::from(&orphan.provider),
            Line::from(&orphan.state),
            format!("{}/{}", orphan.namespace, orphan.machine_name).into(),
            orphan.node.as_deref().unwrap_or_default().into(),
            age(orphan.since, now).into(),
            Tone::Warning.of(asked).also(Tone::Bad.of(orphan.error.as_deref().unwrap_or_default())),
        ]
    };
    let heads = ["INSTANCE", "PROVIDER", "STATE", "FORMER MACHINE", "NODE", "SEEN FOR", "NOTE"];
    page.table(heads, orphans.iter().map(row).collect());
    if orphans.is_empty() {
        page.line("No orphans were found.");
    }
    let blind = stored.report.blind_spots.iter().map(|spot| format!("Not searched: {spot}"));
    let undrained = orphans.iter().any(|orphan| orphan.node.is_some());
    let undrained = undrained
        .then(|| "Deleting an orphan does not drain its Node; run `kubectl drain` first.".into());
    let notes = undrained.into_iter().chain(more(stored.report.more_orphans)).chain(blind);
    page.notes(&notes.collect::<Vec<_>>());
    page
}

fn more(orphans: usize) -> Option<String> {
    (orphans > 0).then(|| format!("The report has no room for {}.", count(orphans, "more orphan")))
}

fn results(deletions: &[Deletion], more_orphans: usize) -> Page {
    let row = |Deletion { orphan, result }: &Deletion| {
        let result = match result {
            Progress::Gone => Tone::Good.of("gone"),
            Progress::Failed => Tone::Bad.of("not deleted"),
            Progress::Pending => Tone::Warning.of("not yet"),
        };
        [id(orphan).into(), result, orphan.error.as_deref().unwrap_or_default().into()]
    };
    let mut page = Page::default();
    page.table(["INSTANCE", "RESULT", "WHY"], deletions.iter().map(row).collect());
    let pending = deletions.iter().any(|deletion| deletion.result == Progress::Pending).then(|| {
        format!(
            "The request stands, and the controller keeps at it. To withdraw it, remove the key {TO_DELETE} from the ConfigMap {CONFIG_MAP}."
        )
    });
    page.notes(&pending.into_iter().chain(more(more_orphans)).collect::<Vec<_>>());
    page
}
