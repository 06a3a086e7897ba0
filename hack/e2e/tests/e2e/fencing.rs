//! Fencing through SetPower.

use actuator_api::ErrorKind;

use crate::rig::{tap::Fault, *};

const FENCE: &str = "millwright.dev/fence";

fn refuse(rig: &Rig, verb: &'static str) {
    let error = ErrorKind::Throttled.because("the BMC is busy");
    rig.tap.spoil(move |seen| (seen.verb == verb).then(|| Fault::Refuse(error.clone())));
}

async fn stage(rig: &Rig, machine: &str) -> Result<String> {
    Ok(text(&rig.get(Machines, machine).await?["metadata"]["annotations"][FENCE]).into())
}

async fn power(rig: &Rig, machine: &str) -> Result<String> {
    Ok(text(&rig.instances_of(machine).await?[0]["data"]["power"]).into())
}

#[tokio::test]
async fn a_fence_replaces_the_node_only_while_the_instance_is_off() -> Result<()> {
    let mut rig = Setup::tapped().start().await?;
    let request = annotation(FENCE, "requested");
    let lacking = machine_with("bare", json!({"userDataSecret": {"name": "missing"}}));
    rig.create(Machines, &lacking).await?;
    tokio::try_join!(
        rig.run(machine("fenced")),
        rig.run(machine("withdrawn")),
        rig.run(machine("deleted")),
        rig.run(with(machine("copy"), request.clone())),
    )?;
    rig.event("copy", "FenceIgnored").await;
    rig.waiting("bare", "SecretMissing").await;
    rig.patch(Machines, "bare", request.clone()).await?;
    assert_says(&rig.waiting("bare", "CannotFence").await, &["no instance", "Secret missing"]);

    let subnets = annotation("k8s.ovn.org/node-subnets", "10.128.2.0/23");
    let marks = with(label("rack", "7"), with(annotation("owner", "ops"), subnets));
    rig.patch(Nodes, "fenced", marks).await?;
    let old = rig.get(Nodes, "fenced").await?["metadata"]["uid"].clone();

    // Until the provider confirms, the Node stays.
    refuse(&rig, "PowerOff");
    rig.patch(Machines, "fenced", request.clone()).await?;
    rig.event("fenced", "FenceStarted").await;
    rig.until("a power-off", async || holds!(rig.tap.verbs("fenced").contains(&"PowerOff"))).await;
    assert_eq!(rig.get(Nodes, "fenced").await?["metadata"]["uid"], old);

    // A finalizer holds each fencing while its instance is off.
    let finalizers = |names: Value| json!({"metadata": {"finalizers": names}});
    let all = ["fenced", "withdrawn", "deleted"];
    for name in all {
        rig.patch(Nodes, name, finalizers(json!(["example.com/hold"]))).await?;
    }
    rig.tap.mend();
    for name in all {
        if name != "fenced" {
            rig.patch(Machines, name, request.clone()).await?;
        }
        assert_says(&rig.waiting(name, "FenceDeletingNode").await, &[name]);
        assert_says(&stage(&rig, name).await?, &["off since 20"]);
        assert_eq!(power(&rig, name).await?, "off");
    }

    rig.controller.kill();
    rig.patch(Machines, "withdrawn", json!({"metadata": {"annotations": {FENCE: null}}})).await?;
    rig.delete(Machines, "deleted").await?;
    for name in all {
        rig.patch(Nodes, name, finalizers(Value::Null)).await?;
    }
    rig.controller.restart()?;

    rig.event("fenced", "FenceCompleted").await;
    let (machine, node) = (rig.get(Machines, "fenced").await?, rig.get(Nodes, "fenced").await?);
    let metadata = &node["metadata"];
    assert_ne!(metadata["uid"], old);
    assert_eq!(machine["status"]["nodeRef"]["uid"], metadata["uid"]);
    assert_eq!(machine["status"]["phase"], "Running");
    assert_eq!(stage(&rig, "fenced").await?, "");
    assert_eq!(metadata["labels"]["rack"], "7");
    assert_eq!(metadata["annotations"]["owner"], "ops");
    assert!(metadata["annotations"]["k8s.ovn.org/node-subnets"].is_null());

    rig.event("withdrawn", "FenceWithdrawn").await;
    rig.until("its Node to come back", async || rig.get(Nodes, "withdrawn").await).await;
    rig.gone(Machines, "deleted").await;
    assert!(!rig.tap.verbs("deleted").contains(&"PowerOn"));
    assert!(!rig.tap.verbs("copy").contains(&"PowerOff"));
    assert_eq!(stage(&rig, "bare").await?, "requested");
    rig.ledger.assert_one_each(4);
    Ok(())
}
