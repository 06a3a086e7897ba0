//! One pass after another, each bringing the cluster to what the setup calls for.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    time::Duration,
};

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    Flags,
    cluster::{Cluster, Failure, Result},
    objects::{
        self, Id, Object, is_ours, is_unmanaged,
        kinds::{self, Kind},
    },
    pki::Pki,
    setup::Setup,
    status::{Report, Workload},
};

/// Pods and Leases are not watched, so they are looked at more often while they matter.
const WHILE_UNSETTLED: Duration = Duration::from_secs(3);
const WHILE_SETTLED: Duration = Duration::from_secs(30);
/// Lets a burst of changes end, and bounds the cost of a fight with another writer.
const BETWEEN_PASSES: Duration = Duration::from_millis(250);
/// Fewer in a row may be an API server restarting.
const FAILURES_TO_DEGRADE: u64 = 3;

/// Where the operator stores something of its own.
struct Record {
    kind: Kind,
    name: &'static str,
    key: &'static str,
}

const LAST_GOOD: Record =
    Record { kind: kinds::CONFIG_MAP, name: "millwright-last-good", key: "setup.json" };
const AUTHORITIES: Record = Record { kind: kinds::SECRET, name: "millwright-ca", key: "pki.json" };

pub(crate) struct Keeper<'a> {
    cluster: Cluster,
    flags: &'a Flags,
    /// Each object as last asked for, and what the API server made of that. With the server's
    /// defaults in it, only the second can tell an edit.
    written: BTreeMap<Id, (Object, Value)>,
    /// As last stored, so that a record which someone deletes is put back as it was.
    last_good: Option<Setup>,
    pki: Pki,
}

/// The objects that exist, of those that are or should be deployed.
struct Live {
    objects: BTreeMap<Id, Value>,
    served: BTreeSet<Kind>,
}

impl<'a> Keeper<'a> {
    pub fn new(cluster: Cluster, flags: &'a Flags) -> Self {
        Self { cluster, flags, written: BTreeMap::new(), last_good: None, pki: Pki::default() }
    }

    pub async fn run(mut self) -> Infallible {
        let changed = self.cluster.changes(self.flags.images_json.clone());
        let mut failures = 0;
        loop {
            let outcome = self.pass().await;
            failures = if outcome.is_ok() { 0 } else { failures + 1 };
            let rest = match outcome {
                Ok(report) if report.is_settled() => WHILE_SETTLED,
                Ok(_) => WHILE_UNSETTLED,
                Err(Failure::Stale) => Duration::ZERO,
                Err(failure) => {
                    tracing::warn!("cannot finish a pass: {failure}");
                    if failures >= FAILURES_TO_DEGRADE {
                        let failure = Some(failure.to_string());
                        // If this fails too, the log has the cause already.
                        let _ = self.publish(&Report { failure, ..Report::default() }).await;
                    }
                    WHILE_UNSETTLED
                }
            };
            let due =
                self.last_good.as_ref().and_then(|it| self.pki.due_at(it.certificate_lifetime.0));
            let until_due = due.and_then(|at| at.duration_since(Timestamp::now()).try_into().ok());
            let rest = until_due.map_or(rest, |until_due| rest.min(until_due));
            // Timing out is as good as a change.
            let _ = tokio::time::timeout(rest, changed.notified()).await;
            tokio::time::sleep(BETWEEN_PASSES).await;
        }
    }

    async fn pass(&mut self) -> Result<Report> {
        let mut report = Report::default();
        let sources = self.cluster.sources(self.flags.images_json.as_deref()).await?;
        let (record, stored) = self.recall::<Setup>(&LAST_GOOD).await?;
        let setup = match sources.resolve() {
            Ok(setup) => Some(setup),
            Err(problem) => {
                report.bad_source = Some(problem);
                stored.or(self.last_good.clone())
            }
        };
        if let Some(mut setup) = setup {
            report.has_setup = true;
            self.store(&LAST_GOOD, record, &setup).await?;
            self.last_good = Some(Setup { take_over: false, ..setup.clone() });
            if setup.machine_config.is_some() {
                report.config_rivals = self.cluster.foreign_machine_config().await?;
                setup.machine_config.take_if(|_| !report.config_rivals.is_empty());
            }
            self.renew_certificates(&setup).await?;
            self.deploy(&setup, &mut report).await?;
        }
        self.publish(&report).await.map(|()| report)
    }

    async fn publish(&self, report: &Report) -> Result<()> {
        self.cluster.show(report, &self.flags.release_version).await?;
        self.cluster.tell_openshift(report, &self.flags.release_version).await
    }

    /// They are stored before any is handed out.
    async fn renew_certificates(&mut self, setup: &Setup) -> Result<()> {
        let (record, stored) = self.recall::<Pki>(&AUTHORITIES).await?;
        let wanted = objects::certificates(setup, &self.cluster.namespace);
        let renewed = |mut pki: Pki| {
            pki.renew(&wanted, setup.certificate_lifetime.0, Timestamp::now()).map(|()| pki)
        };
        let pki = renewed(stored.unwrap_or_else(|| self.pki.clone()))
            // A stored key that cannot sign is as good as lost.
            .or_else(|_| renewed(Pki::default()))
            .map_err(|error| Failure::Other(format!("cannot make certificates: {error}")))?;
        self.store(&AUTHORITIES, record, &pki).await?;
        self.pki = pki;
        Ok(())
    }

    async fn deploy(&mut self, setup: &Setup, report: &mut Report) -> Result<()> {
        let mut wanted = objects::all(setup, &self.pki, &self.cluster.namespace);
        let Live { objects: mut live, served } = self.look(&wanted).await?;
        let is_foreign = |id: &Id| live.get(id).is_some_and(|it| !is_ours(it));
        // OpenShift ships the same health check, and would put its own back.
        wanted.retain(|Object { id, .. }| {
            served.contains(&id.kind) && !(id.kind == kinds::HEALTH_CHECK && is_foreign(id))
        });

        if !setup.providers.is_empty() {
            report.obstacles = self.cluster.foreign_leases(Timestamp::now()).await?;
        }
        if !setup.take_over {
            let foreign = wanted.iter().filter(|it| is_foreign(&it.id));
            report.obstacles.extend(foreign.map(|it| format!("{} is not ours", it.id)));
        }
        // What is ours already is kept up regardless, or its certificates would expire.
        let may_add = report.obstacles.is_empty() || setup.take_over;

        let pods = self.cluster.list_own(kinds::POD).await?.unwrap_or_default();
        for object in &wanted {
            let (id, mut found) = (&object.id, live.remove(&object.id));
            if found.as_ref().is_some_and(is_unmanaged) {
                report.unmanaged.push(id.clone());
            } else if may_add || found.as_ref().is_some_and(is_ours) {
                match self.keep(object, found.as_ref()).await {
                    Ok(kept) => found = Some(kept),
                    Err(Failure::Stale) => return Err(Failure::Stale),
                    Err(failure) => report.refusals.push(format!("{id}: {failure}")),
                }
            }
            if id.kind == kinds::DEPLOYMENT {
                let workload = found.map(|deployment| Workload::of(&deployment, &pods));
                report.workloads.push(workload.unwrap_or_else(|| Workload::missing(&id.name)));
            }
            report.related.extend((id.kind != kinds::SECRET).then(|| id.clone()));
        }

        live.remove(&Id::new(AUTHORITIES.kind, AUTHORITIES.name));
        // After a refusal the controller may still be calling a provider that is no longer listed.
        if report.refusals.is_empty() {
            self.remove(live, report).await?;
        }
        Ok(())
    }

    async fn remove(&mut self, unwanted: BTreeMap<Id, Value>, report: &mut Report) -> Result<()> {
        for (id, found) in unwanted.into_iter().filter(|(_, found)| is_ours(found)) {
            if is_unmanaged(&found) {
                report.unmanaged.push(id);
            } else if found["metadata"]["deletionTimestamp"].is_null() {
                self.cluster.delete(&id, &found).await?;
                self.written.remove(&id);
                tracing::info!("removed {id}");
            }
        }
        Ok(())
    }

    async fn look(&self, wanted: &[Object]) -> Result<Live> {
        let mut live = Live { objects: BTreeMap::new(), served: BTreeSet::new() };
        for kind in kinds::DEPLOYED {
            let Some(items) = self.cluster.list_own(kind).await? else { continue };
            live.served.insert(kind);
            live.objects.extend(items.into_iter().map(|item| {
                (Id::new(kind, item["metadata"]["name"].as_str().unwrap_or_default()), item)
            }));
        }
        for Object { id, .. } in wanted {
            if id.kind.is_namespaced
                && live.served.contains(&id.kind)
                && !live.objects.contains_key(id)
            {
                live.objects.extend(self.cluster.get(id).await?.map(|it| (id.clone(), it)));
            }
        }
        Ok(live)
    }

    /// Makes the object as it should be, and gives it as it then is.
    async fn keep(&mut self, object: &Object, mut live: Option<&Value>) -> Result<Value> {
        let id = &object.id;
        if let Some(found) = live {
            let known = self.written.get(id);
            if known.is_some_and(|(asked, made)| asked == object && *made == Object::imprint(found))
            {
                return Ok(found.clone());
            }
            // A workload's selector cannot be changed.
            if !is_ours(found) && [kinds::DEPLOYMENT, kinds::DAEMON_SET].contains(&id.kind) {
                self.cluster.delete(id, found).await?;
                tracing::info!("removed another's {id}, as takeOver allows");
                live = None;
            }
        }
        let made = self.cluster.put(id, &object.body(live)).await?;
        if live.is_none_or(|found| Object::imprint(found) != Object::imprint(&made)) {
            tracing::info!("wrote {id}");
        }
        self.written.insert(id.clone(), (object.clone(), Object::imprint(&made)));
        Ok(made)
    }

    /// The record's object, and what it holds if that can be read.
    async fn recall<T: DeserializeOwned>(
        &self,
        record: &Record,
    ) -> Result<(Option<Value>, Option<T>)> {
        let live = self.cluster.get(&Id::new(record.kind, record.name)).await?;
        let bytes = live.as_ref().and_then(|it| objects::entry(record.kind, it, record.key));
        Ok((live, bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok())))
    }

    async fn store(
        &mut self,
        record: &Record,
        live: Option<Value>,
        value: &impl serde::Serialize,
    ) -> Result<()> {
        let text = json!(value).to_string();
        let text = if record.kind == kinds::SECRET { objects::encode(&text) } else { text };
        let object = Object::new(record.kind, record.name, json!({"data": {record.key: text}}));
        self.keep(&object, live.as_ref()).await.map(drop)
    }
}
