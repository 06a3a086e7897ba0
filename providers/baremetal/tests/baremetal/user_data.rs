//! The Secrets that hold generated user data, under the roles of `deploy/join`.

use actuator_api::{ErrorKind, Request};
use actuator_conformance::hooks::Inventory;
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use test_cloud::{MULTIPART, set_generated_user_data};

use crate::rig::{Rig, assert_says};

async fn joining(rig: &Rig, changes: Value) -> (Request, String) {
    let mut machine = rig.machine("m", changes).await;
    set_generated_user_data(&mut machine, MULTIPART);
    let secret = format!("millwright-user-data-{}-1", machine.machine.uid);
    (machine, secret)
}

fn secret(name: &str, kind: &str, owner_uid: &str) -> Value {
    let owner = json!({"apiVersion": "machine.openshift.io/v1beta1", "kind": "Machine", "name": "m", "uid": owner_uid});
    let account = json!({"kubernetes.io/service-account.name": "default"});
    let metadata = json!({"name": name, "ownerReferences": [owner], "annotations": account});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": kind})
}

#[tokio::test]
async fn a_host_gets_a_secret_of_its_machines_own_until_it_is_released() {
    let Some(rig) = Rig::joining(1).await else { return };
    let before = rig.pool.holdings().await.unwrap();
    let (mut machine, name) = joining(&rig, json!({})).await;
    rig.served.provision(&mut machine).await.unwrap();
    let reference = json!({"name": name, "namespace": rig.pool.namespace});
    assert_eq!(rig.spec_of("host-0").await["userData"], reference);
    let stored = rig.pool.secrets.get(&name).await.unwrap();
    assert_eq!(stored.data.unwrap(), [("userData".into(), ByteString(MULTIPART.into()))].into());
    assert_eq!(stored.metadata.owner_references.unwrap()[0].uid, machine.machine.uid);

    rig.remove(&machine).await;
    assert_eq!(rig.pool.holdings().await.unwrap(), before);
    rig.finish().await;
}

#[tokio::test]
async fn without_the_role_no_host_is_claimed_and_the_error_says_what_to_apply() {
    let Some(rig) = Rig::start(1).await else { return };
    let before = rig.pool.holdings().await.unwrap();
    let (machine, _) = joining(&rig, json!({})).await;
    let error = rig.create(&machine).await.unwrap_err();
    assert_says(&error.message, &["JoinConfig join", "apply deploy/join"]);
    assert_eq!((error.kind, error.nothing_made), (ErrorKind::Unavailable, true));
    assert_eq!(rig.pool.holdings().await.unwrap(), before);

    rig.pool.allow_joining().await.unwrap();
    rig.create(&machine).await.unwrap();
}

#[tokio::test]
async fn an_order_that_metal3_refuses_leaves_no_secret() {
    let Some(rig) = Rig::joining(1).await else { return };
    let before = rig.pool.holdings().await.unwrap();
    let (machine, name) = joining(&rig, json!({"image": {"url": "no url", "checksum": "0"}})).await;
    assert_eq!(rig.create(&machine).await.unwrap_err().kind, ErrorKind::Conflict);
    assert!(rig.pool.requests().contains(&format!("DELETE {name} 200")));
    assert_eq!(rig.pool.holdings().await.unwrap(), before);
}

#[tokio::test]
async fn anothers_secret_of_the_same_name_is_neither_used_nor_removed() {
    let Some(rig) = Rig::joining(1).await else { return };
    let (machine, name) = joining(&rig, json!({})).await;
    // It comes after the dry run, the claim and the note, just as ours is to be made.
    let gate = rig.pool.hold_write(4);
    let plant = async {
        let _held = gate.reached().await.unwrap();
        let theirs = serde_json::from_value(secret(&name, "Opaque", &machine.machine.uid)).unwrap();
        rig.pool.secrets.create(&Default::default(), &theirs).await.unwrap()
    };
    let (outcome, theirs) = tokio::join!(rig.create(&machine), plant);
    assert_says(&outcome.unwrap_err().message, &[&name, "if another has that name"]);
    assert_eq!(rig.pool.orders().await.unwrap(), []);

    rig.remove(&machine).await;
    assert_eq!(rig.spec_of("host-0").await["consumerRef"], Value::Null);
    assert_eq!(rig.pool.secrets.get(&name).await.unwrap(), theirs);
}

#[tokio::test]
async fn the_role_reads_no_secret_and_writes_only_its_own() {
    let Some(rig) = Rig::joining(0).await else { return };
    let (own, kind) = ("millwright-user-data-u-1", "millwright.dev/user-data");
    for (method, name, body, status) in [
        ("GET", "bmc", Value::Null, 403),
        ("GET", "", Value::Null, 403),
        ("PUT", "bmc", secret("bmc", "Opaque", "u"), 403),
        ("PATCH", "bmc", json!({}), 403),
        ("DELETE", "", Value::Null, 403),
        ("DELETE", "bmc", Value::Null, 422),
        ("POST", "", secret(own, "kubernetes.io/service-account-token", "u"), 422),
        ("POST", "", secret("master-user-data", kind, "u"), 422),
        ("POST", "", secret(own, kind, "other"), 422),
        ("POST", "", secret(own, kind, "u"), 201),
        ("DELETE", own, Value::Null, 200),
    ] {
        let answer = rig.pool.ask_for_secret(method, name, &body).await.unwrap();
        assert_eq!(answer, status, "{method} {name} {body}");
    }
}
