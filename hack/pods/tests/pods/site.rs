//! The cluster under test, as its administrator sees it.

use std::fs;
use std::path::Path;
use std::process::{Output, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::api::{GetParams, ListParams, Patch, PatchParams};
use kube::core::Request;
use lab::{Cluster, eventually};
use pods::{Node, Sandbox};
use serde_json::{Value, json};
use tokio::process::Command;

pub const NAMESPACE: &str = "openshift-machine-api";
pub const CORE: &str = "/api/v1/namespaces/openshift-machine-api";
pub const MACHINE_API: &str = "/apis/machine.openshift.io/v1beta1/namespaces/openshift-machine-api";
pub const DEADLINE: Duration = Duration::from_secs(180);

/// Values of the pod label `app.kubernetes.io/name`.
pub const OPERATOR: &str = "machine-api-operator";
pub const CONTROLLER: &str = "machine-controller";
pub const PROVIDER: &str = "actuator-kubemark";

pub struct Site {
    pub node: Node,
}

/// A ready pod. Two are equal only if nothing has restarted in between.
#[derive(Debug, PartialEq)]
pub struct Pod {
    pub name: String,
    pub address: String,
    pub image: String,
    pub restarts: u64,
}

impl Site {
    pub async fn start(sandbox: Sandbox) -> Result<Self> {
        Ok(Self { node: Node::start(sandbox).await? })
    }

    pub fn cluster(&self) -> &Cluster {
        &self.node.cluster
    }

    /// Runs `hack/images` on this build's programs, loads the images, and gives their images.json.
    pub async fn build_images(&self, flags: &[&str], components: &[&str]) -> Result<Value> {
        let program = lab::binary(PROVIDER)?;
        let binaries = program.parent().context("it is in no folder")?;
        self.build_images_of(&lab::repo_root(), binaries, flags, components).await
    }

    /// The same, with another checkout's script and programs.
    pub async fn build_images_of(
        &self,
        checkout: &Path,
        binaries: &Path,
        flags: &[&str],
        components: &[&str],
    ) -> Result<Value> {
        let output = lab::Scratch::new()?;
        let mut images = Command::new(checkout.join("hack/images"));
        images.arg("--binaries").arg(binaries);
        images.arg("--output").arg(output.path()).args(flags).args(components);
        ensure!(images.stdout(Stdio::null()).status().await?.success(), "hack/images failed");
        for component in components {
            self.node.import(&output.path().join(format!("{component}.tar")))?;
        }
        Ok(serde_json::from_slice(&fs::read(output.path().join("images.json"))?)?)
    }

    /// A command that runs at the top of the checkout, on this cluster.
    pub fn command(&self, program: &Path) -> Command {
        let cluster = self.cluster();
        let mut command = Command::new(program);
        command.env_clear().env("HOME", cluster.dir()).env("KUBECONFIG", cluster.kubeconfig());
        command.current_dir(lab::repo_root()).kill_on_drop(true);
        command
    }

    /// Runs kubectl, however it ends.
    pub async fn try_kubectl(&self, args: &[&str]) -> Result<Output> {
        Ok(self.command(&self.cluster().tools().join("kubectl")).args(args).output().await?)
    }

    pub async fn kubectl(&self, args: &[&str]) -> Result<String> {
        let output = self.try_kubectl(args).await?;
        ensure!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    pub async fn get(&self, collection: &str, name: &str) -> Result<Value> {
        let request = Request::new(collection).get(name, &GetParams::default())?;
        Ok(self.cluster().client().request(request).await?)
    }

    pub async fn list(&self, collection: &str, labels: &str) -> Result<Vec<Value>> {
        list(self.cluster(), collection, labels).await
    }

    pub async fn patch(&self, collection: &str, name: &str, change: Value) -> Result<()> {
        patch(self.cluster(), collection, name, change).await
    }

    /// Replaces the operator's settings. Calls always take a while, so that a swap meets some.
    pub async fn configure(&self, settings: &str) -> Result<()> {
        let config =
            format!("providers: [{{name: kubemark, args: [--call-latency=100ms]}}]\n{settings}");
        let map = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "millwright-operator", "namespace": NAMESPACE},
            "data": {"config.yaml": config},
        });
        self.cluster().apply(&map.to_string()).await
    }

    pub async fn pods(&self, app: &str) -> Result<Vec<Value>> {
        self.list(&format!("{CORE}/pods"), &format!("app.kubernetes.io/name={app}")).await
    }

    /// The one pod of `app`. Fails unless it is ready, and alone.
    pub async fn pod(&self, app: &str) -> Result<Pod> {
        let pods = self.pods(app).await?;
        let [pod] = &pods[..] else { bail!("{app} has {} pods", pods.len()) };
        let container = &pod["status"]["containerStatuses"][0];
        ensure!(container["ready"] == true, "{app} is not ready: {}", container["state"]);
        ensure!(pod["metadata"]["deletionTimestamp"].is_null(), "{app} is being deleted");
        Ok(Pod {
            name: text(&pod["metadata"]["name"]).to_owned(),
            address: text(&pod["status"]["podIP"]).to_owned(),
            image: text(&pod["spec"]["containers"][0]["image"]).to_owned(),
            restarts: container["restartCount"].as_u64().context("no restart count")?,
        })
    }

    /// The operator's conditions.
    pub async fn status(&self) -> Result<Value> {
        let map = self.get(&format!("{CORE}/configmaps"), "millwright-status").await?;
        Ok(serde_saphyr::from_str(text(&map["data"]["status.yaml"]))?)
    }

    /// Waits until the operator says that all is well, and done.
    pub async fn settled(&self) -> Result<()> {
        eventually("the operator to settle", DEADLINE, async || {
            let status = self.status().await?;
            let said = ["Available", "Progressing", "Degraded"].map(|kind| holds(&status, kind));
            ensure!(said == [true, false, false], "{}", status["conditions"]);
            Ok(())
        })
        .await
    }

    /// Prints what may explain a failure.
    pub async fn explain(&self) {
        println!("{}", self.node.logs());
        for pod in fs::read_dir("/var/log/pods").into_iter().flatten().flatten() {
            print_logs(&pod.path());
        }
        for what in [
            "events --field-selector=type=Warning",
            "configmap/millwright-status --output=jsonpath={.data.*}",
            "pods,machinesets,machines,nodes --output=wide",
        ] {
            let args = ["get", "--namespace", NAMESPACE].into_iter().chain(what.split(' '));
            let shown = self.kubectl(&Vec::from_iter(args)).await;
            println!("{}", shown.unwrap_or_else(|error| error.to_string()));
        }
    }
}

pub async fn list(cluster: &Cluster, collection: &str, labels: &str) -> Result<Vec<Value>> {
    let request = Request::new(collection).list(&ListParams::default().labels(labels))?;
    let list: Value = cluster.client().request(request).await?;
    Ok(items(&list["items"]).to_vec())
}

pub async fn patch(cluster: &Cluster, collection: &str, name: &str, change: Value) -> Result<()> {
    let request =
        Request::new(collection).patch(name, &PatchParams::default(), &Patch::Merge(change))?;
    cluster.client().request_text(request).await?;
    Ok(())
}

fn print_logs(path: &Path) {
    fs::read_dir(path).into_iter().flatten().flatten().for_each(|entry| print_logs(&entry.path()));
    if let Ok(log) = fs::read_to_string(path) {
        let lines: Vec<_> = log.lines().collect();
        let last = lines[lines.len().saturating_sub(40)..].join("\n");
        println!("---- end of {} ----\n{last}", path.display());
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Whether the condition `kind` of `status` is true.
pub fn holds(status: &Value, kind: &str) -> bool {
    items(&status["conditions"]).iter().any(|it| it["type"] == kind && it["status"] == "True")
}
