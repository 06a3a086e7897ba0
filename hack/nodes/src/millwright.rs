//! Puts machine-controller on a control plane, with the rights that `deploy/` gives it.

use std::fs;

use anyhow::Result;
use lab::Process;
use serde_json::{Value, json};

use crate::ControlPlane;
use crate::control_plane::DEADLINE;

/// Where the Machines are.
pub const NAMESPACE: &str = "openshift-machine-api";
const ACCOUNT: &str = "millwright-controller";

impl ControlPlane {
    /// Installs the CRDs, the controller's role and `deploy/join`, and starts machine-controller
    /// under its ServiceAccount. `flags` must name the providers.
    pub async fn start_controller(&self, flags: &[&str]) -> Result<Process> {
        self.install().await?;
        let kubeconfig = self.dir().join("machine-controller.conf");
        fs::write(&kubeconfig, self.account_kubeconfig().await?.to_string())?;
        let kubeconfig = format!("--kubeconfig={}", kubeconfig.display());
        let own = [kubeconfig.as_str(), "--namespace", NAMESPACE];
        self.spawn("machine-controller", own.iter().chain(flags))
    }

    async fn install(&self) -> Result<()> {
        let deploy = lab::repo_root().join("deploy");
        let path = |name| deploy.join(name).display().to_string();
        for (flag, name) in [
            ("--filename", "crds"),
            ("--filename", "namespace.yaml"),
            ("--filename", "operator/controller-role.yaml"),
            ("--kustomize", "join"),
        ] {
            self.kubectl(&["apply", "--server-side", flag, &path(name)]).await?;
        }
        let timeout = format!("--timeout={}s", DEADLINE.as_secs());
        self.kubectl(&["wait", "crds", "--all", "--for=condition=Established", &timeout]).await?;
        Ok(())
    }

    /// The administrator's kubeconfig, with the ServiceAccount's token in place of its certificate.
    async fn account_kubeconfig(&self) -> Result<Value> {
        let request = ["create", "token", ACCOUNT, "--namespace", NAMESPACE, "--duration=720h"];
        let token = self.kubectl(&request).await?;
        let admin = self.kubectl(&["config", "view", "--raw", "--output=json"]).await?;
        let mut config: Value = serde_json::from_str(&admin)?;
        config["users"] = json!([{"name": ACCOUNT, "user": {"token": token.trim()}}]);
        config["contexts"][0]["context"]["user"] = ACCOUNT.into();
        Ok(config)
    }
}
