//! The shared cluster, a provider on it, and the requests and waits that tests have in common.

use std::{fmt::Debug, sync::LazyLock, sync::mpsc, thread, time::Duration};

use actuator_api::{
    Actuator, Client, ClusterId, Deletion, Instance, Power, Presence, Request, Secret, SecretBytes,
    SecretPurpose,
};
use anyhow::{Context, Result, ensure};
use futures::executor::block_on;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::{
    Api, Resource,
    api::{ListParams, Patch, PatchParams, PostParams},
    config::{Config, Kubeconfig},
};
use lab::{Cluster, Process};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

pub const BINARY: &str = env!("CARGO_BIN_EXE_actuator-kubemark");
pub const UID_LABEL: &str = "millwright.dev/machine-uid";

/// Started on a runtime that outlives every test's own. The lab ends it with this program.
pub static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
    let (send, receive) = mpsc::channel();
    thread::spawn(move || {
        tokio::runtime::Runtime::new().expect("a runtime").block_on(async {
            let cluster = Cluster::builder().node_monitor_grace_period(Duration::from_secs(15));
            send.send(cluster.scheduler().audit_log().start().await).expect("a waiting test");
            std::future::pending::<()>().await;
        });
    });
    receive.recv().expect("the cluster's thread").expect("a cluster")
});

/// A client of its own. A shared one's connections end with whichever test happened to open them.
pub fn admin() -> kube::Client {
    let file = Kubeconfig::read_from(CLUSTER.kubeconfig()).expect("a kubeconfig");
    let config = block_on(Config::from_custom_kubeconfig(file, &Default::default()));
    let mut config = config.expect("a valid kubeconfig");
    (config.proxy_url, config.default_retry) = (None, false);
    config.try_into().expect("a client")
}

pub struct Rig {
    /// Names the provider's user and instance namespace, and begins its Machines' names.
    name: String,
    pub client: Client,
    pub process: Process,
}

impl Rig {
    pub async fn start(name: &str, flags: &[&str]) -> Result<Self> {
        Self::start_on(&CLUSTER, name, flags).await
    }

    /// On another cluster, only the calls are of use.
    pub async fn start_on(cluster: &Cluster, name: &str, flags: &[&str]) -> Result<Self> {
        let socket = format!("unix://{}/{name}.sock", cluster.dir().display());
        let kubeconfig = cluster.kubeconfig_for(name)?.display().to_string();
        let serve = ["serve", "--listen", &socket, "--kubeconfig", &kubeconfig];
        let args = [&serve[..], &["--instance-namespace", name], flags].concat();
        let process = Process::spawn(BINARY, args, cluster.dir().join(format!("{name}.log")))?;
        let endpoint = socket.parse().map_err(anyhow::Error::msg)?;
        let rig = Self { name: name.into(), client: Client::new(&endpoint, None)?, process };
        rig.serving().await
    }

    /// Kills the provider, if it runs, and starts it again.
    pub async fn restart(mut self) -> Result<Self> {
        self.process.restart()?;
        self.serving().await
    }

    async fn serving(self) -> Result<Self> {
        until("the provider", async || Ok(self.client.describe().await?)).await?;
        Ok(self)
    }

    /// The first attempt of a Machine whose name is `<the rig's name>-<suffix>`.
    pub fn machine(&self, suffix: &str, mut spec: Value) -> Request {
        spec["kind"] = json!("KubemarkMachineProviderConfig");
        let mut request = Request::default();
        request.machine.name = format!("{}-{suffix}", self.name);
        request.machine.uid = format!("uid-{}", fastrand::u64(..));
        request.attempt.number = 1;
        request.attempt.not_after = Some(Timestamp::now() + Duration::from_secs(600));
        request.scope.spec_json = spec.to_string();
        request.scope.context.cluster_id = ClusterId::new("test");
        request
    }

    pub async fn create(&self, request: &Request) -> actuator_api::Result<Instance> {
        self.client.create(request.clone()).await.outcome
    }

    /// Creates a Machine's instance, and waits for its Node.
    pub async fn boot(&self, suffix: &str, spec: Value) -> Result<(Request, Instance)> {
        let mut request = self.machine(suffix, spec);
        let instance = self.create(&request).await?;
        request.machine.provider_id = instance.provider_id.clone();
        node_is(&request.machine.name, "True").await?;
        Ok((request, instance))
    }

    pub async fn exists(&self, request: &Request) -> actuator_api::Result<Option<Instance>> {
        self.client.exists(request.clone()).await.outcome.map(present)
    }

    pub async fn update(&self, request: &Request) -> actuator_api::Result<Option<Instance>> {
        self.client.update(request.clone()).await.outcome.map(present)
    }

    pub async fn delete(&self, request: &Request) -> actuator_api::Result<Deletion> {
        self.client.delete(request.clone(), false).await.outcome
    }

    pub async fn set_power(&self, request: &Request, power: Power) -> Result<Instance> {
        present(self.client.set_power(request.clone(), power).await.outcome?).context("absent")
    }

    pub fn config_maps(&self) -> Api<ConfigMap> {
        Api::namespaced(admin(), &self.name)
    }

    pub fn pods(&self) -> Api<Pod> {
        Api::namespaced(admin(), &self.name)
    }

    /// The instances, as the API server has them.
    pub async fn records(&self) -> Result<Vec<Value>> {
        let params = ListParams::default().labels("millwright.dev/kubemark-instance=true");
        Ok(self.config_maps().list(&params).await?.iter().map(|object| json!(object)).collect())
    }

    /// Has the scheduler place a pod on this Node, and waits until it is Ready.
    pub async fn run_pod(&self, name: &str, node: &str) -> Result<Value> {
        let container = |name| json!({"name": name, "image": "none"});
        let spec = json!({
            "nodeSelector": {"kubernetes.io/hostname": node},
            "initContainers": [container("first")],
            "containers": [container("main")],
            "terminationGracePeriodSeconds": 600,
        });
        put(&self.pods(), json!({"metadata": {"name": name}, "spec": spec})).await?;
        ready_is(&self.pods(), name, "True").await
    }

    /// What the provider has asked of the API server, each as `verb resource`.
    pub fn requests(&self) -> Result<Vec<String>> {
        let own = CLUSTER.audit()?.into_iter().filter(|request| request.user == self.name);
        Ok(own.map(|request| format!("{} {}", request.verb, request.resource)).collect())
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        // The test harness shows this only for a test that failed.
        eprintln!("{}", self.process.tail());
    }
}

fn present(presence: Presence) -> Option<Instance> {
    match presence {
        Presence::Present(instance) => Some(instance),
        Presence::Absent => None,
    }
}

pub trait Object: Resource + Clone + Debug + Serialize + DeserializeOwned {}
impl<K: Resource + Clone + Debug + Serialize + DeserializeOwned> Object for K {}

pub async fn until<T>(what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    lab::eventually(what, Duration::from_secs(90), check).await
}

pub fn nodes() -> Api<Node> {
    Api::all(admin())
}

pub async fn put(api: &Api<impl Object>, object: Value) -> Result<Value> {
    Ok(json!(api.create(&PostParams::default(), &serde_json::from_value(object)?).await?))
}

pub async fn patch(api: &Api<impl Object>, name: &str, change: Value) -> Result<()> {
    api.patch(name, &PatchParams::default(), &Patch::Merge(change)).await?;
    Ok(())
}

pub async fn remove(api: &Api<impl Object>, name: &str) -> Result<()> {
    api.delete(name, &Default::default()).await?;
    Ok(())
}

pub async fn has(api: &Api<impl Object>, name: &str) -> Result<bool> {
    Ok(api.get_opt(name).await?.is_some())
}

/// Waits until a Node's or pod's Ready condition has this status.
pub async fn ready_is(api: &Api<impl Object>, name: &str, status: &str) -> Result<Value> {
    until(&format!("{name} to be Ready={status}"), async || {
        let object = json!(api.get(name).await?);
        let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        ensure!(conditions.any(|c| c["type"] == "Ready" && c["status"] == status), "{object:#}");
        Ok(object)
    })
    .await
}

pub async fn node_is(name: &str, status: &str) -> Result<Value> {
    ready_is(&nodes(), name, status).await
}

/// The name of the instance, and so of its ConfigMap.
pub fn name_of(instance: &Instance) -> &str {
    let id = instance.provider_id.as_ref().expect("a provider ID");
    id.as_str().strip_prefix("kubemark://").expect("the kubemark scheme")
}

pub fn secret(purpose: SecretPurpose, key: &str, value: &str) -> Secret {
    Secret { name: "given".into(), purpose, data: [(key.into(), SecretBytes::new(value))].into() }
}
