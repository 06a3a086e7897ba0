//! The two example providers, as their authors would run them.

use std::{fs, path::Path, process::Command};

use lab::Process;

use crate::rig::*;

/// `held` counts the instances in the provider's cloud.
async fn conforms_and_serves_a_set(
    mut rig: Rig,
    mut provider: Command,
    manifest: &str,
    held: impl AsyncFn() -> Result<usize>,
) -> Result<()> {
    let (socket, file) = (rig.cluster.dir().join("mine.sock"), rig.cluster.dir().join("set.yaml"));
    let url = format!("unix://{}", socket.display());
    provider.args(["--listen", &url]);
    let mut provider = Process::from_command(provider, rig.cluster.dir().join("mine.log"))?;
    rig.until("its socket", async || holds!(socket.exists())).await;
    fs::write(&file, manifest)?;

    let mut suite = Command::new(lab::binary("actuator-conformance")?);
    suite.args(["--parallel=8", "--not-after=10s", "--provider", &url, "--machine"]).arg(&file);
    let mut suite = Process::from_command(suite, rig.cluster.dir().join("suite.log"))?;
    assert!(suite.wait(PATIENCE).await?.success(), "{}", suite.log());
    assert_eq!(held().await?, 0);

    rig.controller = rig.another_controller("example", &["--provider", &url])?;
    rig.cluster.apply(manifest).await?;
    let provisioned = rig.until("three instances", async || {
        let mut machines = rig.list(Machines).await?;
        machines.retain(|machine| machine["status"]["phase"] == "Provisioned");
        ensure!(machines.len() == 3, "there are {}", machines.len());
        Ok(machines)
    });
    for machine in provisioned.await {
        let node = json!({
            "metadata": {"name": name(&machine)},
            "spec": {"providerID": machine["spec"]["providerID"]},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        });
        rig.create(Nodes, &node).await?;
    }
    for replicas in [3, 1, 0] {
        rig.scale("rows", replicas).await?;
        rig.settled("rows", replicas).await;
        assert_eq!(held().await?, replicas);
    }
    assert!(provider.terminate().await?.success());
    rig.require_nothing_left().await
}

fn manifest() -> Result<String> {
    Ok(fs::read_to_string(lab::repo_root().join("examples/python/machine-set.yaml"))?)
}

#[tokio::test]
async fn the_python_example_conforms_and_serves_a_set() -> Result<()> {
    let (rig, bin) = tokio::try_join!(Setup::default().start(), lab::tools("python-example"))?;
    let dir = rig.cluster.dir().to_owned();
    let python = |args: &[&str]| {
        let mut python = Command::new(bin.join("python"));
        python.current_dir(lab::repo_root()).env("PYTHONPATH", &dir).args(args);
        python
    };
    let mut protoc = python(&["-m", "grpc_tools.protoc", "-Iproto"]);
    protoc.args(["python", "grpc_python"].map(|it| format!("--{it}_out={}", dir.display())));
    protoc.arg("millwright/actuator/v1/actuator.proto");
    lab::output(protoc).await?;

    let database = dir.join("cloud.db").display().to_string();
    let provider = python(&["examples/python/provider.py", "serve", "--database", &database]);
    let count = "import sqlite3, sys; \
        print(*sqlite3.connect(sys.argv[1]).execute('SELECT count(*) FROM servers').fetchone())";
    let held = async || Ok(lab::output(python(&["-c", count, &database])).await?.trim().parse()?);
    conforms_and_serves_a_set(rig, provider, &manifest()?, held).await
}

#[tokio::test]
async fn the_rust_example_conforms_and_serves_a_set() -> Result<()> {
    let rig = Setup::default().start().await?;
    let folder = rig.cluster.dir().join("folder");
    fs::create_dir(&folder)?;
    let mut provider = Command::new(lab::binary("examples/actuator-folder")?);
    provider.args([Path::new("serve"), Path::new("--folder"), &folder]);
    let manifest = manifest()?.replace("SQLiteMachine", "FolderMachine");
    conforms_and_serves_a_set(rig, provider, &manifest, async || Ok(folder.read_dir()?.count()))
        .await
}
