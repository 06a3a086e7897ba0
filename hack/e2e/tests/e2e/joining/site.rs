//! A rig whose controller has the shipped roles, and whose instances never boot by themselves.

use std::fs;

use actuator_api::{Request, Secret, SecretPurpose};
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

use crate::rig::*;

/// A signer, and the usage that goes with it.
pub type Signer = (&'static str, &'static str);
pub const CLIENT: Signer = ("kubernetes.io/kube-apiserver-client-kubelet", "client auth");
pub const SERVING: Signer = ("kubernetes.io/kubelet-serving", "server auth");

pub struct Site {
    pub rig: Rig,
    /// The cluster's entry in a kubeconfig.
    cluster: Value,
    /// kubectl's flag for a kubeconfig with no credentials in it.
    anonymous: String,
    controller_token: String,
}

pub fn deploy(path: &str) -> String {
    lab::repo_root().join("deploy").join(path).display().to_string()
}

pub fn joining_machine(name: &str) -> Value {
    machine_with(name, json!({"userDataSecret": {"name": "boot"}}))
}

/// kubectl's flags for acting as a Node.
pub fn node_user(node: &str) -> [String; 2] {
    [format!("--as=system:node:{node}"), "--as-group=system:nodes".into()]
}

pub fn token_in(request: &Request) -> Option<String> {
    let user_data = request.scope.secret(SecretPurpose::UserData)?;
    user_data.require_text(Secret::JOIN_TOKEN).ok().map(Into::into)
}

pub fn pem(node: &str, names: &[&str]) -> Result<String> {
    let mut params = CertificateParams::new(Vec::from_iter(names.iter().map(ToString::to_string)))?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
    Ok(params.serialize_request(&KeyPair::generate()?)?.pem()?)
}

fn kubeconfig(cluster: &Value, user: Value) -> String {
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "c",
    });
    config.to_string()
}

impl Site {
    /// With what `kubectl apply -k deploy/` grants, and no more.
    pub async fn start() -> Result<Self> {
        let mut rig = Setup { kubemark: vec!["--boot-time=1h"], ..Setup::tapped() }.start().await?;
        rig.controller.kill();
        rig.cluster
            .kubectl(&["apply", "--filename", &deploy("operator/controller-role.yaml")])
            .await?;
        // This API server has no Node authoriser, which is what lets kubelets ask.
        rig.kubectl("create clusterrolebinding nodes --clusterrole=system:node-bootstrapper --group=system:nodes").await?;
        let controller_token =
            rig.kubectl("create token millwright-controller").await?.trim().to_owned();
        let admin: Value = serde_json::from_slice(&fs::read(rig.cluster.kubeconfig())?)?;
        let cluster = admin["clusters"][0]["cluster"].clone();
        let write = |name: &str, user| {
            let path = rig.cluster.dir().join(name);
            fs::write(&path, kubeconfig(&cluster, user)).map(|()| path.display().to_string())
        };
        let anonymous = format!("--kubeconfig={}", write("anonymous.conf", json!({}))?);
        let own = write("account.conf", json!({"token": controller_token}))?;
        let args = ["--kubeconfig", &own, "--provider", &rig.provider_url, "--log-level=debug"];
        rig.controller = rig.another_controller("account", &args)?;
        Ok(Self { rig, cluster, anonymous, controller_token })
    }

    /// With `deploy/join`, cluster-info, and the JoinConfig `boot`.
    pub async fn ready(spec: Value) -> Result<Self> {
        let site = Self::start().await?;
        site.grant().await?;
        site.publish_cluster_info().await?;
        site.configure(spec).await?;
        site.rig
            .until("the JoinConfig to be Ready", async || {
                let config = site.rig.get(JoinConfigs, "boot").await?;
                holds!(condition(&config, "Ready")["status"] == "True", "{}", config["status"])
            })
            .await;
        Ok(site)
    }

    pub async fn grant(&self) -> Result<()> {
        self.rig.cluster.kubectl(&["apply", "--kustomize", &deploy("join")]).await.map(drop)
    }

    pub async fn until_forbidden(&self) {
        let asks = ["auth", "can-i", "create", "secrets", "--namespace=kube-system"];
        self.rig
            .until("the role to go", async || holds!(self.as_controller(&asks).await.is_err()))
            .await;
    }

    pub async fn publish_cluster_info(&self) -> Result<()> {
        let info = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"namespace": "kube-public", "name": "cluster-info"},
            "data": {"kubeconfig": kubeconfig(&self.cluster, json!({}))},
        });
        self.rig.cluster.apply(&info.to_string()).await
    }

    pub async fn configure(&self, spec: Value) -> Result<()> {
        let head = json!({"apiVersion": "millwright.dev/v1", "kind": "JoinConfig"});
        self.rig
            .create(JoinConfigs, &with(head, json!({"metadata": {"name": "boot"}, "spec": spec})))
            .await
    }

    /// Makes a Machine, and gives the token that its instance got.
    pub async fn boot(&self, machine: &str) -> Result<String> {
        self.rig.create(Machines, &joining_machine(machine)).await?;
        self.rig.phase(machine, "Provisioned").await;
        Ok(self.token_of(machine).await)
    }

    pub async fn token_of(&self, machine: &str) -> String {
        let sent = || self.rig.tap.calls(machine).iter().find_map(|call| token_in(&call.request));
        self.rig.until("a create", async || sent().context("there was none")).await
    }

    pub async fn address(&self, machine: &str) -> Result<String> {
        Ok(text(&self.rig.get(Machines, machine).await?["status"]["addresses"][0]["address"])
            .into())
    }

    /// Runs kubectl with a `--token`, or as whom the administrator impersonates.
    pub async fn kubectl_as(&self, user: &[String], args: &[&str]) -> Result<String> {
        let has_token = user.iter().any(|flag| flag.starts_with("--token"));
        let flags = user.iter().chain(has_token.then_some(&self.anonymous)).map(String::as_str);
        self.rig.cluster.kubectl(&flags.chain(args.iter().copied()).collect::<Vec<_>>()).await
    }

    pub async fn as_controller(&self, args: &[&str]) -> Result<String> {
        self.kubectl_as(&[format!("--token={}", self.controller_token)], args).await
    }

    /// Writes the object to a file, and gives kubectl's flag for that file.
    pub fn file(&self, object: &Value) -> Result<String> {
        let path = self.rig.cluster.dir().join("object.json");
        fs::write(&path, object.to_string())?;
        Ok(format!("--filename={}", path.display()))
    }

    /// Posts the request `name` for the Node `node`, with these names and addresses.
    pub async fn ask(
        &self,
        user: &[String],
        name: &str,
        signer: Signer,
        node: &str,
        names: &[&str],
    ) -> Result<()> {
        self.post(user, name, signer, &pem(node, names)?).await
    }

    pub async fn post(&self, user: &[String], name: &str, signer: Signer, pem: &str) -> Result<()> {
        let request = json!({
            "apiVersion": "certificates.k8s.io/v1",
            "kind": "CertificateSigningRequest",
            "metadata": {"name": name},
            "spec": {"signerName": signer.0, "usages": ["digital signature", signer.1], "request": BASE64_STANDARD.encode(pem)},
        });
        self.kubectl_as(user, &["create", "--validate=false", &self.file(&request)?])
            .await
            .map(drop)
    }

    pub async fn approved(&self, request: &str) {
        self.rig.explained(CertificateRequests, request, "Approved", "MillwrightApproved").await;
    }

    /// Waits for the Machine to say that this request is not approved, and why.
    pub async fn pending(&self, machine: &str, request: &str, why: &str) {
        let said = async || {
            let message = self.rig.waiting(machine, "CertificatePending").await;
            holds!(message.contains(request) && message.contains(why), "it says {message}")
        };
        self.rig.until(&format!("{machine} to name {request}"), said).await;
    }

    /// Waits for the API server to refuse the token. It remembers a good one for a few seconds.
    pub async fn dead(&self, token: &str) {
        let bearer = [format!("--token={token}")];
        let refused = async || {
            let reply = self.kubectl_as(&bearer, &["get", "--raw=/apis"]).await;
            holds!(reply.is_err_and(|error| format!("{error:#}").contains("logged in")))
        };
        self.rig.until("the token to be refused", refused).await;
    }

    /// Requires that no token's secret half is in a log, an event or an object.
    pub async fn require_unspoken(&self, tokens: &[&str]) -> Result<()> {
        let mut all = self.rig.controller.log() + &self.rig.kubemark.log();
        for kind in [Events, Machines, JoinConfigs, CertificateRequests, Nodes, ConfigMaps] {
            all += &json!(self.rig.list(kind).await?).to_string();
        }
        assert_says(&all, &["MillwrightApproved", "Its instance is"]);
        for token in tokens {
            let (_, secret) = token.split_once('.').context("not a token")?;
            assert!(!all.contains(secret), "a token has leaked");
        }
        Ok(())
    }
}
