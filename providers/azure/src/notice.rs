//! How a spot VM learns of its eviction: Scheduled Events.

use actuator_termination::Notice;
use serde_json::Value;
use url::Url;

use crate::cloud::{Azure, items};

impl Notice for Azure {
    async fn is_given(http: &reqwest::Client, metadata: &Url) -> anyhow::Result<bool> {
        let url = metadata.join("/metadata/scheduledevents?api-version=2020-07-01")?;
        let reply = http.get(url).header("Metadata", "true").send().await?.error_for_status()?;
        let document: Value = reply.json().await?;
        Ok(items(&document["Events"]).iter().any(|event| event["EventType"] == "Preempt"))
    }
}
