//! The command line, through the example provider.

use std::{fs, path::Path, process::Stdio};

use actuator_api::*;
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::fixture::{request, socket, soon, until};

const SET: &str = "\
apiVersion: machine.openshift.io/v1beta1
kind: MachineSet
metadata: {name: workers}
spec:
  template:
    spec:
      providerSpec:
        value: {kind: FolderMachineProviderConfig, instanceType: small}
";

fn provider(arguments: &[&str]) -> Command {
    let program = std::env::current_exe().unwrap().with_file_name("../examples/actuator-folder");
    assert!(
        program.exists(),
        "run `cargo test -p actuator-api` without --test, to build the example"
    );
    let mut command = Command::new(program);
    command.args(arguments).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The exit code, and all that it printed.
async fn run(arguments: &[&str], input: &str) -> (i32, String) {
    let mut child = provider(arguments).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    let output = soon(child.wait_with_output()).await.unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[tokio::test]
async fn it_says_what_it_is() {
    let version = format!("actuator-folder {}\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(run(&["--version"], "").await, (0, version));
    let (code, help) = run(&["--help"], "").await;
    assert!(code == 0 && help.starts_with("Millwright's provider for folder"), "{help}");
    let (_, help) = run(&["serve", "--help"], "").await;
    assert!(
        help.starts_with("Answer the machine controller's") && help.contains("--folder"),
        "{help}"
    );
}

#[tokio::test]
async fn wrong_usage_exits_2() {
    for arguments in [&[][..], &["validate"], &["serve", "--folder=.", "--listen=nowhere"]] {
        assert_eq!(run(arguments, "").await.0, 2, "{arguments:?}");
    }
}

#[tokio::test]
async fn schema_has_the_fields_and_the_envelope() {
    let (code, schema) = run(&["schema"], "").await;
    let fields = &serde_json::from_str::<Value>(&schema).unwrap()["properties"];
    assert_eq!((code, &fields["instanceType"]["type"]), (0, &json!("string")));
    assert_eq!(fields["kind"]["enum"], json!(["FolderMachineProviderConfig"]));
}

#[tokio::test]
async fn validate_prints_each_finding_and_fails_only_on_errors() {
    let value = "spec.template.spec.providerSpec.value";
    let unknown =
        format!("warning: {value}.instanceTyp: unknown field; did you mean instanceType?");
    let required = format!("error: {value}.instanceType: is required");
    let foreign = format!(
        "error: {value}.kind: is \"Other\"; this provider serves FolderMachineProviderConfig"
    );
    let old =
        "warning: apiVersion: is \"cluster.k8s.io/v1beta1\"; use machine.openshift.io/v1beta1";
    let missing = format!("error: {value}: is missing; providerConfig is its old name");
    for (from, to, code, lines) in [
        ("small", "large", 0, vec!["ok"]),
        ("machine.openshift.io", "cluster.k8s.io", 0, vec![old, "ok"]),
        ("instanceType", "instanceTyp", 1, vec![&unknown, &required]),
        ("FolderMachineProviderConfig", "Other, ami: x", 1, vec![&foreign]),
        ("providerSpec", "providerConfig", 1, vec![&missing]),
    ] {
        let expected =
            lines.iter().map(|line| format!("-: MachineSet workers: {line}\n")).collect();
        assert_eq!(run(&["validate", "-"], &SET.replace(from, to)).await, (code, expected));
    }
}

#[tokio::test]
async fn validate_refuses_a_spec_that_is_too_large_whatever_its_kind() {
    for kind in ["FolderMachineProviderConfig", "Other"] {
        let large = format!("{kind}, padding: {}", "x".repeat(64 * 1024));
        let set = SET.replace("FolderMachineProviderConfig", &large);
        let (code, said) = run(&["validate", "-"], &set).await;
        assert!(code == 1 && said.contains("bytes; the limit is 65536"), "{said}");
    }
}

#[tokio::test]
async fn validate_reads_a_deployment_as_it_reads_a_set() {
    for set in [SET, &SET.replace("instanceType", "instanceTyp")] {
        let as_deployment = |text: &str| text.replace("MachineSet", "MachineDeployment");
        let (code, out) = run(&["validate", "-"], set).await;
        assert!(out.starts_with("-: MachineSet workers: "), "{out}");
        assert_eq!(run(&["validate", "-"], &as_deployment(set)).await, (code, as_deployment(&out)));
    }
}

#[tokio::test]
async fn validate_warns_of_an_object_without_a_name() {
    let (code, out) = run(&["validate", "-"], &SET.replace("workers", "''")).await;
    assert!(code == 0 && out.starts_with("-: MachineSet ?: warning: metadata.name: "), "{out}");
}

#[tokio::test]
async fn validate_goes_on_after_a_file_that_it_cannot_use() {
    let dir = tempfile::tempdir().unwrap();
    let [missing, broken, other] = ["missing", "broken", "other"].map(|name| dir.path().join(name));
    fs::write(&broken, "a: 1\nb: c: d\n").unwrap();
    fs::write(&other, "kind: Secret\n").unwrap();
    let (code, out) =
        run(&["validate", text(&missing), text(&broken), text(&other), "-"], SET).await;
    assert_eq!(code, 1);
    for line in [
        "missing: error: No such file",
        "broken: error: line 2: ",
        "other: error: holds no Machine, MachineSet or MachineDeployment; its first object's kind is \"Secret\"",
        "-: MachineSet workers: ok",
    ] {
        assert!(out.contains(line), "{out}");
    }
}

#[tokio::test]
async fn serve_answers_until_sigterm_and_cleans_up() {
    let (dir, endpoint) = socket();
    let listen = endpoint.to_string();
    let serve = ["serve", "--listen", &listen, "--folder", text(dir.path())];
    let child = provider(&serve).args(["--log-format=json", "--log-level=debug"]).spawn().unwrap();
    let client = Client::new(&endpoint, None).unwrap();
    until(async || client.describe().await.is_ok()).await;

    let second = format!("error: {listen}: another process is serving on this socket\n");
    assert_eq!(run(&serve, "").await, (1, second));

    let request = request(json!({"instanceType": "small"}));
    let instance = client.create(request.clone()).await.outcome.unwrap();
    assert_eq!(client.exists(request.clone()).await.outcome, Ok(Presence::Present(instance)));
    assert_eq!(client.delete(request.clone(), false).await.outcome, Ok(Deletion::Gone));
    assert_eq!(client.exists(request).await.outcome, Ok(Presence::Absent));

    let pid = nix::unistd::Pid::from_raw(child.id().unwrap().try_into().unwrap());
    nix::sys::signal::kill(pid, nix::sys::signal::SIGTERM).unwrap();
    let output = soon(child.wait_with_output()).await.unwrap();
    assert_eq!(output.status.code(), Some(0));
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
    let log = serde_json::Deserializer::from_slice(&output.stderr).into_iter::<Value>();
    let messages: Vec<Value> = log.map(|line| line.unwrap()["message"].take()).collect();
    assert_eq!(messages, ["serving", "answered", "answered", "answered", "answered", "stopped"]);
}

#[tokio::test]
async fn a_provider_that_cannot_start_says_why_and_leaves_no_socket() {
    let (dir, endpoint) = socket();
    let missing = dir.path().join("missing");
    let (code, out) =
        run(&["serve", "--listen", &endpoint.to_string(), "--folder", text(&missing)], "").await;
    assert!(code == 1 && out.starts_with("error: --folder "), "{out}");
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}

#[tokio::test]
async fn check_reports_on_each_set_and_makes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let check =
        async |input: &str| run(&["check", "-", "--folder", text(folder.path())], input).await;
    let infrastructure = "kind: Infrastructure\nstatus: {infrastructureName: demo}\n---\n";

    let (code, said) = check(&format!("{infrastructure}{SET}")).await;
    assert_eq!(code, 0, "{said}");
    assert!(said.starts_with("-: MachineSet workers: passed: the folder can be read\n"), "{said}");
    assert!(said.contains("workers: not checked: whether it can be written"), "{said}");

    let bad = SET.replace("workers", "bad").replace("small", "''");
    let other = SET.replace("workers", "other").replace("Folder", "AWS");
    for (input, expected) in [
        (format!("{infrastructure}{bad}---\n{SET}"), "bad: error: instanceType: is required"),
        (format!("{infrastructure}{other}"), "other: error: its providerSpec's kind is AWS"),
        (SET.into(), "it has no cluster label; give --cluster-id"),
        (format!("kind: Cluster\n---\n{SET}"), "a Cluster is not read here"),
        ("kind: Secret\nmetadata: {name: s}\ndata: {k: '!'}".into(), "-: Secret s: data.k: is not"),
        (infrastructure.into(), "holds no Machine"),
    ] {
        let (code, said) = check(&input).await;
        assert!(code == 1 && said.contains(expected), "{said}");
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
