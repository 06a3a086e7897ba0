//! Plain requests, as `admin`.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use kube::Client;
use kube::api::{GetParams, ListParams, Patch, PatchParams, PostParams};
use kube::core::Request;
use serde_json::{Value, json};

use crate::NAMESPACE;
use crate::manifests::CONFIG_API;

const AT_ONCE: usize = 32;

/// The objects of one kind.
pub struct Objects(Client, Request);

impl Objects {
    pub fn of(client: Client, plural: &str) -> Self {
        let prefix = match plural {
            "nodes" => "/api/v1".into(),
            "pods" => "/api/v1/namespaces/default".into(),
            "machineconfigs" | "machineconfigpools" => format!("/apis/{CONFIG_API}/v1"),
            "machinedisruptionbudgets" => {
                format!("/apis/millwright.dev/v1/namespaces/{NAMESPACE}")
            }
            _ => format!("/apis/machine.openshift.io/v1beta1/namespaces/{NAMESPACE}"),
        };
        Self(client, Request::new(format!("{prefix}/{plural}")))
    }

    pub async fn get(&self, name: &str) -> Result<Value> {
        Ok(self.0.request(self.1.get(name, &GetParams::default())?).await?)
    }

    pub async fn create(&self, object: &Value) -> Result<()> {
        let request = self.1.create(&PostParams::default(), object.to_string().into())?;
        Ok(self.0.request_text(request).await.map(drop)?)
    }

    /// `name` may end in `/status`.
    pub async fn patch(&self, name: &str, patch: &Value) -> Result<()> {
        let params = PatchParams::default();
        let patch = Patch::Merge(patch);
        let request = match name.split_once('/') {
            Some((name, part)) => self.1.patch_subresource(part, name, &params, &patch),
            None => self.1.patch(name, &params, &patch),
        }?;
        Ok(self.0.request_text(request).await.map(drop)?)
    }

    /// Patches a status as a kubelet does: conditions are merged by their type.
    pub async fn report(&self, name: &str, patch: &Value) -> Result<()> {
        let params = PatchParams { field_manager: Some("kubelet".into()), ..Default::default() };
        let request =
            self.1.patch_subresource("status", name, &params, &Patch::Strategic(patch))?;
        Ok(self.0.request_text(request).await.map(drop)?)
    }

    /// Does nothing if the object has changed or gone since it was read.
    pub async fn annotate_if_unchanged(&self, object: &Value, annotations: &Value) -> Result<()> {
        let version = &object["metadata"]["resourceVersion"];
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
        self.patch(name(object), &patch).await.or_else(|error| match error.downcast_ref() {
            Some(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
            _ => Err(error),
        })
    }

    /// A limit of 0 is none.
    pub async fn list(&self, limit: u32) -> Result<Vec<Value>> {
        let mut list: Value =
            self.0.request(self.1.list(&ListParams::default().limit(limit))?).await?;
        Ok(serde_json::from_value(list["items"].take())?)
    }
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// Runs `job` for each number below `count`, 32 at a time.
pub async fn many(count: u32, job: impl AsyncFn(u32) -> Result<()>) -> Result<()> {
    futures::stream::iter(0..count).map(|n| job(n)).buffer_unordered(AT_ONCE).try_collect().await
}
