//! The simulator, with the provider pointed at it.

use std::{process::Command, sync::Arc, time::Duration};

use actuator_api::{Actuator, Deletion, Instance, Presence, Reply, Request, Result};
use actuator_conformance::hooks::{Held, Inventory};
use fake_vsphere::{FakeVsphere, texts};
use jiff::Timestamp;
use serde_json::{Value, json};
use test_cloud::{Served, TestCloud};

pub const CLONE: &str = "CloneVM_Task";
pub const PATIENCE: Duration = Duration::from_secs(120);

pub struct Rig {
    pub cloud: Arc<FakeVsphere>,
    pub served: Served,
    at_first: Vec<Held>,
}

pub fn on_networks(names: &[&str]) -> Value {
    json!({"devices": names.iter().map(|name| json!({"networkName": name})).collect::<Vec<_>>()})
}

impl Rig {
    pub async fn start() -> Self {
        Self::start_with(|cloud, serve| cloud.point_at(serve)).await
    }

    pub async fn start_with(point_at: impl FnOnce(&FakeVsphere, &mut Command)) -> Self {
        let cloud = FakeVsphere::start().await.unwrap();
        let served = Served::start_with(&*cloud, |serve| point_at(&cloud, serve)).await.unwrap();
        Self { at_first: cloud.holdings().await.unwrap(), cloud, served }
    }

    pub fn spec(&self, changes: Value) -> Value {
        test_cloud::merged(self.cloud.provider_spec(), changes)
    }

    pub async fn machine(&self, name: &str, changes: Value) -> Request {
        self.served.request(name, &self.spec(changes)).await.unwrap()
    }

    pub async fn running(&self, name: &str, changes: Value) -> Request {
        let mut request = self.machine(name, changes).await;
        self.served.provision(&mut request).await.unwrap();
        request
    }

    pub async fn create(&self, request: &mut Request) -> Result<Instance> {
        request.attempt.not_after = Some(Timestamp::now() + PATIENCE);
        keep(self.served.client.create(request.clone()).await, request)
    }

    pub async fn exists(&self, request: &Request) -> Result<Presence> {
        self.served.client.exists(request.clone()).await.outcome
    }

    pub async fn update(&self, request: &mut Request) -> Instance {
        present(keep(self.served.client.update(request.clone()).await, request))
    }

    pub async fn delete(&self, request: &mut Request) -> Result<Deletion> {
        keep(self.served.client.delete(request.clone(), false).await, request)
    }

    pub async fn remove(&self, request: &mut Request) {
        self.served.remove(request, false).await.unwrap();
    }

    /// The texts at `path` in the last request for a clone.
    pub async fn cloned(&self, path: &str) -> Vec<String> {
        texts(&self.cloud.calls(CLONE).await.pop().unwrap(), path)
    }

    /// What the cloud has gained. It must have lost nothing.
    pub async fn news(&self) -> Vec<Held> {
        let mut now = self.cloud.holdings().await.unwrap();
        assert_eq!(self.at_first.iter().find(|held| !now.contains(held)), None);
        now.retain(|held| !self.at_first.contains(held));
        now
    }

    pub async fn vms(&self) -> usize {
        self.news().await.iter().filter(|held| held.is_instance()).count()
    }

    pub async fn finish(self) {
        assert_eq!(self.cloud.complaints().await.unwrap(), [""; 0]);
    }
}

fn keep<T>(reply: Reply<T>, request: &mut Request) -> Result<T> {
    request.attempt.checkpoint = reply.checkpoint.unwrap_or(request.attempt.checkpoint.clone());
    reply.outcome
}

pub fn present(answer: Result<Presence>) -> Instance {
    match answer {
        Ok(Presence::Present(instance)) => instance,
        other => panic!("expected an instance, found {other:?}"),
    }
}
