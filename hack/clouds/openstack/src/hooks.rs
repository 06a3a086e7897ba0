//! The conformance suite's ways to reach the project behind the provider's back.

use std::time::{Duration, Instant};

use actuator_api::{ProviderId, Request};
use actuator_conformance::hooks::{Duplicate, Held, Inventory, Plant, Vanish};
use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use serde_json::{Value, json};
use test_cloud::replaced;

use crate::{
    FakeOpenStack, IMAGE,
    services::PATIENCE,
    wire::{items, text},
};

fn server_of(request: &Request) -> Result<&str> {
    let id = request.machine.provider_id.as_ref().context("the Machine has no provider ID")?;
    id.as_str().strip_prefix("openstack:///").context("the provider ID is not OpenStack's")
}

impl FakeOpenStack {
    /// Makes a server, by default with no network, and gives its ID once it is active.
    pub async fn boot(&self, fields: Value) -> Result<String> {
        let user = self.user();
        let flavors = user.get("nova/v2.1/flavors").await?;
        let flavor = items(&flavors["flavors"]).iter().find(|it| it["name"] == crate::FLAVOR);
        let image = user.get(&format!("glance/v2/images?name={IMAGE}")).await?;
        let plain = json!({
            "flavorRef": flavor.context("the flavor is gone")?["id"],
            "imageRef": image["images"][0]["id"],
            "networks": "none",
        });
        let id = user.make("nova/v2.1/servers", replaced(plain, &fields)).await?;
        self.until_listed("?status=ACTIVE", &id, true).await?;
        Ok(id)
    }

    /// Deletes a server, and returns once it is gone.
    pub async fn destroy(&self, id: &str) -> Result<()> {
        self.user().call(&format!("DELETE nova/v2.1/servers/{id}"), Value::Null).await?;
        self.until_listed("", id, false).await
    }

    async fn until_listed(&self, query: &str, id: &str, is_listed: bool) -> Result<()> {
        let began = Instant::now();
        loop {
            let listing = self.user().get(&format!("nova/v2.1/servers{query}")).await?;
            if items(&listing["servers"]).iter().any(|it| it["id"] == id) == is_listed {
                return Ok(());
            }
            ensure!(began.elapsed() < PATIENCE, "gave up waiting for server {id}: {listing}");
            tokio::time::sleep(Duration::from_millis(400)).await;
        }
    }

    /// Makes a port with a trunk as the incumbent does, and gives its ID and the incumbent's tags.
    pub async fn plant_port(&self, request: &Request) -> Result<(String, Value)> {
        let (machine, user) = (&request.machine, self.user());
        let cluster = format!("{}-{}", machine.namespace, request.scope.context.cluster_id);
        let tags = json!({"tags": ["cluster-api-provider-openstack", cluster]});
        let port =
            json!({"name": format!("{}-0", machine.name), "network_id": self.seeded.network});
        let port = user.make("neutron/v2.0/ports", port).await?;
        user.call(&format!("PUT neutron/v2.0/ports/{port}/tags"), tags.clone()).await?;
        user.make("neutron/v2.0/trunks", json!({"port_id": port})).await?;
        Ok((port, tags))
    }
}

#[async_trait]
impl Inventory for FakeOpenStack {
    async fn holdings(&self) -> Result<Vec<Held>> {
        let mut held = Vec::new();
        for (kind, path) in [
            ("server", "nova/v2.1/servers".into()),
            ("server_group", "nova/v2.1/os-server-groups".into()),
            ("port", "neutron/v2.0/ports".into()),
            ("trunk", "neutron/v2.0/trunks".into()),
            ("floatingip", "neutron/v2.0/floatingips".into()),
            ("volume", format!("cinder/v3/{}/volumes/detail", self.project)),
        ] {
            let listing = self.user().get(&path).await?;
            held.extend(items(&listing[format!("{kind}s")]).iter().map(|item| match kind {
                "server" => Held::instance(text(&item["id"])),
                _ => Held::other(kind, text(&item["id"])),
            }));
        }
        Ok(held)
    }
}

#[async_trait]
impl Plant for FakeOpenStack {
    async fn plant(&self, request: &mut Request) -> Result<ProviderId> {
        let (port, tags) = self.plant_port(request).await?;
        let fields = json!({"name": request.machine.name, "networks": [{"port": port}]});
        let id = self.boot(replaced(fields, &tags)).await?;
        request.machine.annotations.insert("openstack-resourceId".into(), id.clone());
        Ok(ProviderId::new(format!("openstack:///{id}")))
    }
}

#[async_trait]
impl Vanish for FakeOpenStack {
    async fn vanish(&self, request: &Request) -> Result<()> {
        self.destroy(server_of(request)?).await
    }
}

#[async_trait]
impl Duplicate for FakeOpenStack {
    async fn duplicate(&self, request: &Request) -> Result<()> {
        let own = self.user().get(&format!("nova/v2.1/servers/{}", server_of(request)?)).await?;
        let fields = json!({"name": own["server"]["name"], "tags": own["server"]["tags"]});
        self.boot(fields).await.map(drop)
    }
}
