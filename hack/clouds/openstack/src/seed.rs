//! What the cloud holds before any Machine is made.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use test_cloud::CLUSTER_ID;
use test_cloud::replaced;
use tokio::sync::OnceCell;

use crate::{front::Backend, wire::text};

pub const REGION: &str = "RegionOne";
pub const PASSWORD: &str = "correct horse battery";
pub const FLAVOR: &str = "m1.xlarge";
pub const IMAGE: &str = "rhcos";
/// Each front puts its own URL in place of this.
pub(crate) const NOWHERE: &str = "http://127.0.0.1:1/";

/// With and without versions, as in real catalogs.
pub(crate) fn catalog() -> [(&'static str, String); 4] {
    [
        ("compute", "nova/v2.1"),
        ("network", "neutron"),
        ("image", "glance"),
        ("volumev3", "cinder/v3/$(project_id)s"),
    ]
    .map(|(kind, path)| (kind, format!("{NOWHERE}{path}")))
}

/// Someone who is logged in.
#[derive(Clone, Copy)]
pub struct User<'a> {
    pub(crate) backend: &'a Backend,
    pub(crate) token: &'a str,
}

impl User<'_> {
    /// `line` is such as `GET nova/v2.1/servers?name=a`. Anything but success is an error.
    pub async fn call(self, line: &str, body: Value) -> Result<Value> {
        Ok(self.backend.call(self.token, line, body).await?.body)
    }

    pub async fn get(self, path: &str) -> Result<Value> {
        self.call(&format!("GET {path}"), Value::Null).await
    }

    /// Makes something in a collection, such as `neutron/v2.0/ports`, and gives its ID.
    pub async fn make(self, collection: &str, fields: Value) -> Result<String> {
        let name = collection.rsplit('/').next().unwrap_or_default();
        let key = crate::model::key_of(name);
        let made = self.call(&format!("POST {collection}"), json!({&key: fields})).await?;
        made[&key]["id"].as_str().map(String::from).with_context(|| made.to_string())
    }

    /// Makes an image that can be booted.
    pub async fn upload(self, fields: Value) -> Result<String> {
        let fields = replaced(json!({"disk_format": "raw", "container_format": "bare"}), &fields);
        let id = text(&self.call("POST glance/v2/images", fields).await?["id"]).to_owned();
        if self.backend.is_real() {
            self.call(&format!("PUT glance/v2/images/{id}/file"), "\0".repeat(512).into()).await?;
        }
        Ok(id)
    }
}

async fn publish(admin: User<'_>) -> Result<()> {
    let flavor =
        json!({"name": FLAVOR, "vcpus": 2, "ram": 512, "disk": 1, "OS-FLV-EXT-DATA:ephemeral": 1});
    admin.upload(json!({"name": IMAGE, "visibility": "public"})).await?;
    admin.make("nova/v2.1/flavors", flavor).await.map(drop)
}

async fn role(admin: User<'_>, name: &str) -> Result<String> {
    Ok(text(&admin.get(&format!("keystone/v3/roles?name={name}")).await?["roles"][0]["id"]).into())
}

async fn grant(admin: User<'_>, project: &str, user: &str, name: &str) -> Result<()> {
    let role = role(admin, name).await?;
    let line = format!("PUT keystone/v3/projects/{project}/users/{user}/roles/{role}");
    admin.call(&line, Value::Null).await.map(drop)
}

/// Sets up what all projects share, and gives the administrator's token.
pub(crate) async fn cloud(backend: &Backend) -> Result<String> {
    static ADMIN: OnceCell<String> = OnceCell::const_new();
    let set_up = async || {
        let (token, granted) = backend.log_in("admin").await?;
        let admin = User { backend, token: &token };
        if backend.is_real() {
            let [project, user] = ["project", "user"].map(|key| text(&granted[key]["id"]));
            grant(admin, project, user, "service").await?;
            for (kind, url) in catalog() {
                let service = admin.make("keystone/v3/services", json!({"type": kind})).await?;
                let endpoint = json!({"service_id": service, "interface": "public", "region_id": REGION, "url": url});
                admin.make("keystone/v3/endpoints", endpoint).await?;
            }
        }
        publish(admin).await?;
        anyhow::Ok(token)
    };
    if backend.is_real() { ADMIN.get_or_try_init(set_up).await.cloned() } else { set_up().await }
}

/// Makes a project, and a plain member of the same name.
pub(crate) async fn member(admin: User<'_>, name: &str) -> Result<()> {
    let named = json!({"name": name, "domain_id": "default"});
    let project = admin.make("keystone/v3/projects", named.clone()).await?;
    let user =
        admin.make("keystone/v3/users", replaced(named, &json!({"password": PASSWORD}))).await?;
    grant(admin, &project, &user, "member").await
}

/// The IDs of what the installer would have made for the cluster.
pub struct Seeded {
    pub network: String,
    pub subnet: String,
    pub security_group: String,
    pub server_group: String,
}

pub(crate) async fn project(user: User<'_>) -> Result<Seeded> {
    let (nodes, workers) = (format!("{CLUSTER_ID}-nodes"), format!("{CLUSTER_ID}-worker"));
    let network = json!({"name": nodes, "router:external": false});
    let network = if user.backend.is_real() { json!({"name": nodes}) } else { network };
    let network = user.make("neutron/v2.0/networks", network).await?;
    let subnet =
        json!({"name": nodes, "network_id": network, "cidr": "10.0.0.0/16", "ip_version": 4});
    let group = json!({"name": workers, "policies": ["soft-anti-affinity"]});
    Ok(Seeded {
        subnet: user.make("neutron/v2.0/subnets", subnet).await?,
        security_group: user.make("neutron/v2.0/security-groups", json!({"name": workers})).await?,
        server_group: user.make("nova/v2.1/os-server-groups", group).await?,
        network,
    })
}
