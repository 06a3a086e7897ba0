//! Writes the status where people and the Cluster Version Operator look for it.

use actuator_api::manifest;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Cluster, Failure, Result, post_params};
use crate::{
    objects::{self, Id, MACHINE_API, Object, kinds},
    status::Report,
};

const STATUS: &str = "millwright-status";
const KEY: &str = "status.yaml";

impl Cluster {
    /// In the ConfigMap, which every cluster can have.
    pub async fn show(&self, report: &Report, version: &str) -> Result<()> {
        let live = self.get(&Id::new(kinds::CONFIG_MAP, STATUS)).await?;
        let stored = live.as_ref().and_then(|it| objects::entry(kinds::CONFIG_MAP, it, KEY));
        let old = stored.and_then(|bytes| manifest::parse(&bytes).ok()?.pop()).unwrap_or_default();
        let new = report.status(&old, version, &self.namespace, Timestamp::now());
        if new == old {
            return Ok(());
        }
        let yaml = serde_saphyr::to_string(&new).map_err(|it| Failure::Other(it.to_string()))?;
        let object = Object::new(kinds::CONFIG_MAP, STATUS, json!({"data": {KEY: yaml}}));
        self.put(&object.id, &object.body(live.as_ref())).await?;
        log_changes(&old, &new);
        Ok(())
    }

    /// In the ClusterOperator, if the cluster has that kind.
    pub async fn tell_openshift(&self, report: &Report, version: &str) -> Result<()> {
        let object = Object::new(kinds::CLUSTER_OPERATOR, MACHINE_API, json!({"spec": {}}));
        let Some(mut found) = self.list_own(kinds::CLUSTER_OPERATOR).await? else { return Ok(()) };
        let mut live = match found.pop() {
            Some(live) => live,
            None => self.put(&object.id, &object.body(None)).await?,
        };
        let old = &live["status"];
        let new = report.status(old, version, &self.namespace, Timestamp::now());
        if new.as_object().into_iter().flatten().all(|(key, value)| old[key] == *value) {
            return Ok(());
        }
        live["status"] = new;
        let (collection, bytes) = (self.collection(object.id.kind), live.to_string().into_bytes());
        let request = collection.replace_subresource("status", MACHINE_API, &post_params(), bytes);
        self.send(request).await.map(drop)
    }
}

fn log_changes(old: &Value, new: &Value) {
    for (index, condition) in new["conditions"].as_array().into_iter().flatten().enumerate() {
        if old["conditions"][index] != *condition {
            let field = |name: &str| condition[name].as_str().unwrap_or_default();
            let (reason, detail) = (field("reason"), field("message"));
            tracing::info!(reason, detail, "{}={}", field("type"), field("status"));
        }
    }
}
