//! How a Spot or preemptible instance learns that it is being taken back.

use actuator_termination::Notice;
use url::Url;

use crate::client::Gcp;

impl Notice for Gcp {
    async fn is_given(http: &reqwest::Client, metadata: &Url) -> anyhow::Result<bool> {
        let request = http.get(metadata.join("/computeMetadata/v1/instance/preempted")?);
        let reply = request.header("Metadata-Flavor", "Google").send().await?.error_for_status()?;
        Ok(reply.text().await?.trim() == "TRUE")
    }
}
