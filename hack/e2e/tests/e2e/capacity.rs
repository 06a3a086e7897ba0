//! Scaling from zero.

use crate::rig::*;

pub const CPU: &str = "capacity.cluster-autoscaler.kubernetes.io/cpu";
const MEMORY: &str = "capacity.cluster-autoscaler.kubernetes.io/memory";
const OLD_CPU: &str = "machine.openshift.io/vCPU";
const OLD_MEMORY: &str = "machine.openshift.io/memoryMb";

#[tokio::test]
async fn an_empty_set_tells_the_autoscaler_what_its_nodes_then_offer() -> Result<()> {
    let rig = Setup::default().start().await?;
    let sized = |cores: u64| {
        let fields = json!({"numCores": cores, "memoryCapacity": cores << 30});
        json!({"spec": {"template": provider_spec(fields)}})
    };
    rig.create(Sets, &with(set("plain", 0), sized(4))).await?;
    let pinned = with(with(set("pinned", 0), sized(4)), annotation(OLD_CPU, "3"));
    rig.create(Sets, &pinned).await?;
    let deployment = with(with(set("rolled", 0), sized(2)), json!({"kind": "MachineDeployment"}));
    rig.create(Deployments, &deployment).await?;
    let shows = async |kind, name: &str, wanted: [&str; 4]| {
        rig.until(&format!("the capacity of {name}"), async || {
            let all = &rig.get(kind, name).await?["metadata"]["annotations"];
            holds!([OLD_CPU, CPU, OLD_MEMORY, MEMORY].map(|key| text(&all[key])) == wanted, "{all}")
        })
        .await;
    };
    shows(Sets, "plain", ["4", "4", "4096", "4096Mi"]).await;
    shows(Sets, "pinned", ["3", "", "4096", "4096Mi"]).await;
    shows(Deployments, "rolled", ["2", "2", "2048", "2048Mi"]).await;

    for name in ["plain", "pinned"] {
        rig.patch(Sets, name, sized(8)).await?;
    }
    shows(Sets, "plain", ["8", "8", "8192", "8192Mi"]).await;
    shows(Sets, "pinned", ["3", "", "8192", "8192Mi"]).await;

    rig.scale("plain", 1).await?;
    let machine = rig.settled("plain", 1).await.remove(0);
    let node = rig.get(Nodes, text(&machine["status"]["nodeRef"]["name"])).await?;
    assert_eq!(
        ["cpu", "memory"].map(|key| text(&node["status"]["capacity"][key])),
        ["8", "8589934592"]
    );
    Ok(())
}
