//! What many Machines cost, and how they are listed and sized.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use actuator_api::{Actuator, Resources};
use anyhow::Result;
use fake_aws::FakeAws;
use futures::future::try_join_all;
use serde_json::json;

use crate::rig::Rig;

#[tokio::test]
#[ignore = "slow: moto launches one instance at a time"]
async fn a_scale_up_of_100_costs_100_launches_and_a_few_reads() -> Result<()> {
    let rig = Rig::on(FakeAws::start_alone().await?).await?;
    let mut requests = Vec::new();
    for index in 0..100 {
        requests.push(rig.request(&format!("m{index}"), json!({})).await?);
    }
    rig.cloud.set_lateness(Duration::ZERO).await;
    let mut found = Vec::new();
    // Launch, and then see. moto launches one at a time, and a longer queue would outlast a request's deadline.
    for at_a_time in [5, 25] {
        found.clear();
        for some in requests.chunks(at_a_time) {
            found.extend(try_join_all(some.iter().map(|request| rig.create(request))).await?);
        }
    }
    let ids: BTreeSet<_> = found.into_iter().filter_map(|instance| instance.provider_id).collect();
    assert_eq!(ids.len(), 100);

    let mut cost = BTreeMap::<String, usize>::new();
    rig.cloud.take_log().into_iter().for_each(|asked| *cost.entry(asked.action).or_default() += 1);
    println!("{cost:?}");
    assert_eq!(cost.remove("RunInstances"), Some(100));
    // Unshared, these would be 200, and each other look-up 100.
    assert!(cost["DescribeInstances"] < 80, "{cost:?}");
    cost.remove("DescribeInstances");
    assert!(cost.values().all(|count| *count <= 4), "{cost:?}");

    rig.cloud.set_page_size(40).await;
    let rows = rig.served.client.list(requests[0].scope.clone()).await?;
    assert_eq!(rig.asked("DescribeInstances").len(), 3);
    assert_eq!(ids, rows.into_iter().filter_map(|row| row.instance.provider_id).collect());
    rig.finish().await
}

#[tokio::test]
async fn capacity_is_the_instance_types_and_is_asked_for_once() -> Result<()> {
    let rig = Rig::start().await?;
    for (kind, cpus, gib, gpus, architecture) in [
        ("m5.large", 2, 8, 0, "amd64"),
        ("m5.large", 2, 8, 0, "amd64"),
        ("m6g.xlarge", 4, 16, 0, "arm64"),
        ("g4dn.12xlarge", 48, 192, 4, "amd64"),
    ] {
        let scope = rig.request("m", json!({"instanceType": kind})).await?.scope;
        let expected =
            Resources { cpus, memory_bytes: gib << 30, gpus, architecture: architecture.into() };
        assert_eq!(rig.served.client.capacity(scope).await?, expected);
    }
    assert_eq!(rig.asked("DescribeInstanceTypes").len(), 3);
    rig.finish().await
}
