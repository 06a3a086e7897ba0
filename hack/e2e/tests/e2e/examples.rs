//! The example providers, as their authors would run them, and each release's.

use std::{
    fs,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use lab::Process;

use crate::rig::*;

/// Release 0.1's Python example and its manifest, unchanged.
const RELEASED: &str = "hack/stored/python/0.1";

fn read(file: impl AsRef<Path>) -> Result<String> {
    Ok(fs::read_to_string(lab::repo_root().join(file))?)
}

/// Starts the provider, and gives its URL too.
async fn serve(rig: &Rig, mut provider: Command) -> Result<(Process, String)> {
    let socket = rig.cluster.dir().join("mine.sock");
    let url = format!("unix://{}", socket.display());
    provider.args(["--listen", &url]);
    let provider = Process::from_command(provider, rig.cluster.dir().join("mine.log"))?;
    rig.until("its socket", async || holds!(UnixStream::connect(&socket).is_ok())).await;
    Ok((provider, url))
}

/// Runs the suite with release 0.1's flags alone.
async fn conforms(rig: &Rig, url: &str, manifest: &str) -> Result<()> {
    let file = rig.cluster.dir().join("set.yaml");
    fs::write(&file, manifest)?;
    let mut suite = Command::new(lab::binary("actuator-conformance")?);
    suite.args(["--parallel=8", "--not-after=3s", "--provider", url, "--machine"]).arg(&file);
    let mut suite = Process::from_command(suite, rig.cluster.dir().join("suite.log"))?;
    assert!(suite.wait(PATIENCE).await?.success(), "{}", suite.log());
    Ok(())
}

/// `held` counts the instances in the provider's cloud.
async fn serves_a_set(
    mut rig: Rig,
    (mut provider, url): (Process, String),
    manifest: &str,
    held: impl AsyncFn() -> Result<usize>,
) -> Result<()> {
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

/// A copy of an example, beside the code that protoc generates for it.
struct Python {
    bin: PathBuf,
    dir: PathBuf,
}

impl Python {
    /// `protocol` is the flag that tells protoc where to find `actuator.proto`.
    async fn set_up(rig: &Rig, example: &str, protocol: &str) -> Result<Self> {
        let dir = rig.cluster.dir().join("example");
        let python = Self { bin: lab::tools("python-example").await?, dir };
        let mut copy = Command::new("cp");
        copy.arg("-r").arg(lab::repo_root().join(example)).arg(&python.dir);
        lab::output(copy).await?;
        let mut protoc = python.command(&["-m", "grpc_tools.protoc", protocol]);
        let out = |it| format!("--{it}_out={}", python.dir.display());
        protoc.current_dir(lab::repo_root()).args(["python", "grpc_python"].map(out));
        protoc.arg("millwright/actuator/v1/actuator.proto");
        lab::output(protoc).await?;
        Ok(python)
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut python = Command::new(self.bin.join("python"));
        python.current_dir(&self.dir).args(args);
        python
    }

    fn provider(&self) -> Command {
        self.command(&["provider.py", "serve", "--database=cloud.db"])
    }

    async fn servers(&self) -> Result<usize> {
        let count = "import sqlite3; \
            print(*sqlite3.connect('cloud.db').execute('SELECT count(*) FROM servers').fetchone())";
        Ok(lab::output(self.command(&["-c", count])).await?.trim().parse()?)
    }
}

/// The one block of commands on a page that runs the suite.
fn suite_command(page: &str) -> Result<String> {
    let text = read(page)?;
    let blocks = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let found: Vec<_> = blocks.filter(|block| block.starts_with("actuator-conformance")).collect();
    ensure!(found.len() == 1, "{page} has {} such commands", found.len());
    Ok(found[0].into())
}

#[tokio::test]
async fn the_python_example_passes_every_case_of_its_calls_and_serves_a_set() -> Result<()> {
    let rig = Setup::default().start().await?;
    let python = Python::set_up(&rig, "examples/python", "-Iproto").await?;

    let command = suite_command("docs/writing-a-provider.md")?;
    assert_eq!(command, suite_command("examples/python/README.md")?);
    let programs = lab::binary("actuator-conformance")?.with_file_name("");
    let path =
        format!("{}:{}:{}", programs.display(), python.bin.display(), std::env::var("PATH")?);
    let mut shell = Command::new("sh");
    shell.args(["-c", &command]).current_dir(&python.dir).env("PATH", path);
    let mut suite = Process::from_command(shell, rig.cluster.dir().join("suite.log"))?;
    assert!(suite.wait(PATIENCE * 4).await?.success(), "{}", suite.log());
    let log = suite.log();
    let skips = log.lines().filter_map(|line| line.strip_prefix("skip ")?.split_once(": "));
    let reasons: std::collections::BTreeSet<_> = skips.map(|(_, why)| why.to_owned()).collect();
    let lacking = ["Capacity", "List", "SetPower"];
    assert_eq!(reasons, lacking.map(|it| format!("the provider does not declare {it}")).into());

    let (mut killed, url) = serve(&rig, python.provider()).await?;
    let mut second = python.provider();
    second.args(["--listen", &url]).stderr(Stdio::piped());
    let refused = lab::output(second).await.err().map(|error| error.to_string());
    assert_says(&refused.unwrap_or_default(), &["another process is serving"]);
    killed.kill();

    // Its socket is now stale.
    let provider = serve(&rig, python.provider()).await?;
    let manifest = read("examples/python/machine-set.yaml")?;
    serves_a_set(rig, provider, &manifest, async || python.servers().await).await
}

#[tokio::test]
async fn the_python_example_of_0_1_conforms_and_serves_a_set() -> Result<()> {
    let rig = Setup::default().start().await?;
    let protocol = "--descriptor_set_in=proto/released/0.1.binpb";
    let python = Python::set_up(&rig, RELEASED, protocol).await?;
    let provider = serve(&rig, python.provider()).await?;
    let manifest = read(format!("{RELEASED}/machine-set.yaml"))?;
    conforms(&rig, &provider.1, &manifest).await?;
    serves_a_set(rig, provider, &manifest, async || python.servers().await).await
}

#[tokio::test]
async fn the_python_example_of_0_2_serves_a_set() -> Result<()> {
    let rig = Setup::default().start().await?;
    let example = "hack/stored/python/0.2";
    let protocol = "--descriptor_set_in=proto/released/0.2.binpb";
    let python = Python::set_up(&rig, example, protocol).await?;
    let provider = serve(&rig, python.provider()).await?;
    let manifest = read(format!("{example}/machine-set.yaml"))?;
    serves_a_set(rig, provider, &manifest, async || python.servers().await).await
}

#[tokio::test]
async fn the_rust_example_conforms_and_serves_a_set() -> Result<()> {
    let rig = Setup::default().start().await?;
    let folder = rig.cluster.dir().join("folder");
    fs::create_dir(&folder)?;
    let mut provider = Command::new(lab::binary("examples/actuator-folder")?);
    provider.args([Path::new("serve"), Path::new("--folder"), &folder]);
    let provider = serve(&rig, provider).await?;
    let manifest = read(format!("{RELEASED}/machine-set.yaml"))?;
    let manifest = manifest.replace("SQLiteMachine", "FolderMachine");
    conforms(&rig, &provider.1, &manifest).await?;
    serves_a_set(rig, provider, &manifest, async || Ok(folder.read_dir()?.count())).await
}
