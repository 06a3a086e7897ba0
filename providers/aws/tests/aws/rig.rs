//! A cloud, and the provider pointed at it.

use std::{sync::Arc, time::Duration};

use actuator_api::{Actuator, Instance, Request, SecretBytes, SecretPurpose, documents};
use actuator_conformance::hooks::Inventory;
use anyhow::{Result, ensure};
use fake_aws::{Asked, FakeAws};
use jiff::Timestamp;
use serde_json::{Value, json};
use test_cloud::{Served, TestCloud};

pub struct Rig {
    pub cloud: Arc<FakeAws>,
    pub served: Served,
}

/// `base`, with the top-level fields of `changes` in place of its own.
pub fn with(base: &Value, changes: Value) -> Value {
    test_cloud::replaced(base.clone(), &changes)
}

pub fn dynamic_host() -> Value {
    let host =
        json!({"affinity": "DedicatedHost", "dedicatedHost": {"allocationStrategy": "Dynamic"}});
    json!({"placement": {"region": fake_aws::REGION, "tenancy": "host", "host": host}})
}

pub fn set_secret(request: &mut Request, purpose: SecretPurpose, data: &[(&str, &str)]) {
    for secret in request.scope.secrets.iter_mut().filter(|secret| secret.purpose == purpose) {
        secret.data =
            data.iter().map(|&(key, text)| (key.into(), SecretBytes::new(text))).collect();
    }
}

pub fn set_platform(request: &mut Request, aws: Value) {
    let infrastructure = json!({"status": {"platformStatus": {"aws": aws}}}).to_string();
    request.scope.context.documents.insert(documents::INFRASTRUCTURE.into(), infrastructure);
}

impl Rig {
    pub async fn start() -> Result<Self> {
        Self::on(FakeAws::start().await?).await
    }

    pub async fn on(cloud: Arc<FakeAws>) -> Result<Self> {
        Ok(Self { served: Served::start(&*cloud).await?, cloud })
    }

    /// A worker's spec, which has no load balancers, with some fields changed.
    pub fn spec(&self, changes: Value) -> Value {
        with(&with(&self.cloud.provider_spec(), json!({"loadBalancers": []})), changes)
    }

    pub async fn request(&self, name: &str, changes: Value) -> Result<Request> {
        self.served.request(name, &self.spec(changes)).await
    }

    pub async fn running(&self, name: &str, changes: Value) -> Result<(Request, Instance)> {
        let mut request = self.request(name, changes).await?;
        let instance = self.served.provision(&mut request).await?;
        Ok((request, instance))
    }

    /// One Create, whose checkpoint is lost.
    pub async fn create(&self, request: &Request) -> actuator_api::Result<Instance> {
        let mut request = request.clone();
        request.attempt.not_after = Some(Timestamp::now() + Duration::from_secs(60));
        self.served.client.create(request).await.outcome
    }

    /// The requests for one action since the log was last read.
    pub fn asked(&self, action: &str) -> Vec<Asked> {
        self.cloud.take_log().into_iter().filter(|asked| asked.action == action).collect()
    }

    /// How many of one kind, such as `instance` or `target`, the cloud holds.
    pub async fn count(&self, kind: &str) -> Result<usize> {
        let held = self.cloud.holdings().await?;
        Ok(held.iter().filter(|held| held.to_string().starts_with(kind)).count())
    }

    pub async fn finish(self) -> Result<()> {
        let complaints = self.cloud.complaints().await?;
        ensure!(complaints.is_empty(), "{complaints:#?}");
        Ok(())
    }
}
