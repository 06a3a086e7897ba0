//! Every change to one kind of object, so that a test also sees what was undone a moment later.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use lab::{Cluster, Process};
use serde_json::{Deserializer, Value};

use crate::site::text;

pub struct History(Process);

/// The objects that existed at one moment, by UID.
pub type Moment = BTreeMap<String, Value>;

impl History {
    /// `what` is the arguments of `kubectl get`, and begins with the kind.
    pub fn record(cluster: &Cluster, what: &[&str]) -> Result<Self> {
        let mut kubectl = Command::new(cluster.tools().join("kubectl"));
        kubectl.env_clear().env("HOME", cluster.dir()).env("KUBECONFIG", cluster.kubeconfig());
        kubectl.arg("get").args(what).args(["--watch", "--output-watch-events", "--output=json"]);
        let log = cluster.dir().join(format!("{}.history", what[0]));
        Process::from_command(kubectl, log).map(Self)
    }

    /// What existed after each change. Fails until the record has caught up with the objects `now`.
    pub fn up_to(&self, now: &[Value]) -> Result<Vec<Moment>> {
        let mut moments = vec![Moment::new()];
        for event in Deserializer::from_str(&self.0.log()).into_iter::<Value>() {
            let event = event.with_context(|| self.0.tail())?;
            let mut moment = moments[moments.len() - 1].clone();
            match text(&event["type"]) {
                "DELETED" => moment.remove(uid(&event["object"])),
                _ => moment.insert(uid(&event["object"]).to_owned(), event["object"].clone()),
            };
            moments.push(moment);
        }
        let last = &moments[moments.len() - 1];
        let is_current = last.len() == now.len() && now.iter().all(|it| last.contains_key(uid(it)));
        ensure!(is_current, "the watch is behind: {}", self.0.tail());
        Ok(moments)
    }
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}
