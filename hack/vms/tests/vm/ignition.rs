//! A guest that reads Ignition, and has a config of the user's own as well as the join.

use anyhow::{Context, Result, ensure};
use nodes::NAMESPACE;
use serde_json::{Value, json};
use vms::{Format, MACHINE_SET};

use crate::{joined_node, nothing_is_left, on_a_site};

const USER_DATA: &str = "worker-user-data";

/// It dawdles, so that a join which did not wait for it would begin. It then turns the file and the
/// join's state into labels, which a kubelet sets only as it registers.
const OWN_UNIT: &str = r#"[Unit]
Wants=network-online.target
After=network-online.target

[Service]
Type=oneshot
ExecStart=sleep 20
ExecStart=sh -c 'echo KUBELET_EXTRA_ARGS=--node-labels=example.com/file=$$(cat /etc/own),example.com/join=$$(systemctl is-active millwright-join) >/etc/default/kubelet'

[Install]
WantedBy=multi-user.target
"#;

fn user_data() -> Value {
    let own = json!({
        "ignition": {"version": "3.2.0"},
        "storage": {"files": [{"path": "/etc/own", "contents": {"source": "data:,written"}}]},
        "systemd": {"units": [{"name": "own.service", "enabled": true, "contents": OWN_UNIT}]},
    });
    let metadata = json!({"name": USER_DATA, "namespace": NAMESPACE});
    json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"userData": own.to_string()}},
        {"apiVersion": "millwright.dev/v1", "kind": "JoinConfig", "metadata": metadata, "spec": {"format": "Ignition"}},
    ]})
}

#[tokio::test]
#[ignore = "slow: boots a virtual machine"]
async fn an_ignition_guest_joins_after_its_own_config_and_leaves_nothing() -> Result<()> {
    on_a_site(Format::Ignition, async |site| {
        site.start_millwright().await?;
        site.plane.apply(&user_data().to_string()).await?;
        let mut set = site.machine_set()?;
        // Without a fixed address, nothing gives the guest its Machine's name as a host name.
        let spec = set["spec"]["template"]["spec"]["providerSpec"]["value"].as_object_mut();
        spec.context("there is no providerSpec")?.remove("networkInterfaceAddress");
        site.plane.apply(&set.to_string()).await?;

        let node = joined_node(site).await?;
        let labels = &node["metadata"]["labels"];
        ensure!(labels["example.com/file"] == "written", "the Node has {labels}");
        ensure!(labels["example.com/join"] == "inactive", "the Node has {labels}");

        site.kubectl(&format!("scale machineset {MACHINE_SET} --replicas=0")).await?;
        site.until("the Machine to go", async |site| {
            let machines = site.list("machines").await?;
            ensure!(machines.is_empty(), "it has {}", machines[0]["status"]);
            Ok(())
        })
        .await?;
        nothing_is_left(site, &node).await
    })
    .await
}
