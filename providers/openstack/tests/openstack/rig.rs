//! A project, with the provider pointed at it.

use std::{sync::Arc, time::Duration};

use actuator_api::{Actuator, Instance, Request, SecretBytes, SecretPurpose, documents};
use actuator_conformance::hooks::{Held, Inventory};
use fake_openstack::FakeOpenStack;
use jiff::Timestamp;
use serde_json::{Value, json};
use test_cloud::{Served, TestCloud};
use tokio::sync::{Mutex, MutexGuard};

/// The real services take one request at a time. Shared, they would outlast the provider's deadline.
static TURN: Mutex<()> = Mutex::const_new(());

pub struct Rig {
    pub cloud: Arc<FakeOpenStack>,
    pub served: Served,
    turn: Option<MutexGuard<'static, ()>>,
}

impl Rig {
    pub async fn real() -> Self {
        let turn = Some(TURN.lock().await);
        Self { turn, ..Self::on(FakeOpenStack::start().await.unwrap()).await }.patient_if_real()
    }

    /// On a busy machine the real services can take longer over a call than the controller waits.
    fn patient_if_real(mut self) -> Self {
        if self.turn.is_some() {
            self.served.client = self.served.client.with_deadline(Duration::from_secs(120));
        }
        self
    }

    pub async fn model() -> Self {
        Self::on(FakeOpenStack::start_model().await.unwrap()).await
    }

    async fn on(cloud: Arc<FakeOpenStack>) -> Self {
        Self { served: Served::start(&*cloud).await.unwrap(), cloud, turn: None }
    }

    /// Starts the provider anew, with a lock that outlasts the test.
    pub async fn with_long_window(self) -> Self {
        let served = Served::start_with(&*self.cloud, |serve| {
            serve.arg("--visibility-window=1h");
        });
        Self { served: served.await.unwrap(), ..self }.patient_if_real()
    }

    /// The example's spec, with these top-level fields replaced.
    pub fn spec(&self, changes: Value) -> Value {
        test_cloud::replaced(self.cloud.provider_spec(), &changes)
    }

    pub async fn machine(&self, name: &str, changes: Value) -> Request {
        self.served.request(name, &self.spec(changes)).await.unwrap()
    }

    /// One Create, whose checkpoint is kept.
    pub async fn create(&self, request: &mut Request) -> actuator_api::Result<Instance> {
        request.attempt.not_after = Some(Timestamp::now() + Duration::from_secs(60));
        let reply = self.served.client.create(request.clone()).await;
        request.attempt.checkpoint = reply.checkpoint.unwrap_or(request.attempt.checkpoint.clone());
        reply.outcome
    }

    pub async fn held(&self) -> Vec<Held> {
        let mut held = self.cloud.holdings().await.unwrap();
        held.sort();
        held
    }

    /// How many things of a kind, such as `port`, the project has.
    pub async fn count(&self, kind: &str) -> usize {
        self.held()
            .await
            .iter()
            .filter(|it| it.to_string().starts_with(&format!("{kind} ")))
            .count()
    }

    pub async fn get(&self, path: &str) -> Value {
        self.cloud.user().get(path).await.unwrap()
    }

    pub async fn make(&self, collection: &str, fields: Value) -> String {
        self.cloud.user().make(collection, fields).await.unwrap()
    }

    pub fn volumes(&self) -> String {
        format!("cinder/v3/{}/volumes", self.cloud.project)
    }

    /// Deletes the Machine, after which the project must hold just `before`.
    pub async fn remove_to(&self, request: &mut Request, before: &[Held]) {
        self.served.remove(request, true).await.unwrap();
        assert_eq!(self.held().await, before);
    }
}

pub fn server_id(request: &Request) -> String {
    request.machine.provider_id.as_ref().unwrap().as_str().replace("openstack:///", "")
}

pub fn set_secret(request: &mut Request, purpose: SecretPurpose, key: &str, value: &str) {
    let secret = request.scope.secrets.iter_mut().find(|secret| secret.purpose == purpose);
    secret.unwrap().data.insert(key.into(), SecretBytes::new(value));
}

pub fn set_cloud(request: &mut Request, entry: &Value) {
    let file = json!({"clouds": {"openstack": entry}}).to_string();
    set_secret(request, SecretPurpose::Credentials, "clouds.yaml", &file);
}

pub fn set_platform(request: &mut Request, status: Value) {
    let document = json!({"status": {"platformStatus": {"openstack": status}}});
    request.scope.context.documents.insert(documents::INFRASTRUCTURE.into(), document.to_string());
}
