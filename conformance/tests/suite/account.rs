//! A run on a real account: what it says first, what it keeps apart, and what it leaves after a signal.

use std::{fs, process::Stdio};

use actuator_api::SecretPurpose;
use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
};

use crate::{
    reference::{Defect, PASSWORD, Personality, Reference, plain},
    rig::{FILES, MACHINE_SET, Rig, SUITE, ended, secrets, until},
};

/// Stands for the provider's program. The socket that it is given leads to the rig's provider for as
/// long as it runs, and it ends on any signal that a provider would end on.
const PROVIDER: &str = r#"
socket=${2#unix://}
trap 'rm "$socket"; echo >stopped; exit' HUP INT TERM
rm -f stopped
ln -s "${CLOUD:-$PWD}/s" "$socket"
while :; do sleep 600 & wait; done
"#;

const START: &str = "--start=sh provider.sh";
const LEDGER: &str = "conformance-run/ledger";
const REPORT: &str = "conformance-run/report.json";

/// With [`Defect::NeverCompletesSetUp`], this case holds an instance until it is interrupted.
const ENDLESS: &str = "--yes --only update_completes --not-after 1s";

impl Rig {
    fn starting(&self, flags: &str) -> Command {
        self.write("provider.sh", PROVIDER);
        // Under `nohup hack/test`, it would inherit an ignored SIGHUP.
        let mut command = self.program("env");
        command.args(["--default-signal", SUITE, START]).args(FILES).args(flags.split_whitespace());
        command
    }

    async fn start_and_run(&self, flags: &str) -> (Option<i32>, String) {
        ended(self.starting(flags).output()).await
    }

    /// Starts a run, and returns once it has an instance.
    async fn under_way(&self, mut command: Command) -> Child {
        let child = command.spawn().unwrap();
        until(|| self.provider.servers() > 0).await;
        child
    }

    fn ledger(&self) -> Vec<String> {
        let files =
            fs::read_dir(self.dir.path().join(LEDGER)).unwrap().map(|it| it.unwrap().path());
        let entries = files.filter(|path| path.extension().is_some_and(|it| it == "json"));
        entries.map(|path| fs::read_to_string(path).unwrap()).collect()
    }

    fn provider_has_stopped(&self) -> bool {
        !self.read("stopped").is_empty()
    }
}

fn pid(child: &Child) -> Pid {
    Pid::from_raw(child.id().unwrap() as i32)
}

fn assert_says(said: &str, parts: &[&str]) {
    for part in parts {
        assert!(said.contains(part), "{part:?} is not in:\n{said}");
    }
}

#[tokio::test]
async fn it_checks_and_says_what_it_will_make_and_makes_nothing_unasked() {
    let rig = Rig::start(None).await;
    let (code, said) = rig.start_and_run("--parallel 2 --only gone_means,namesake,describe").await;
    assert_eq!(code, Some(2), "{said}");
    #[rustfmt::skip]
    assert_says(&said, &[
        "Check: can launch", "run of 6 cases", "at most 3 at once, and 4 in all", "memory 1",
        "cluster ID conformance", "mwc-", "\"network\":\"blue-network\"",
        "names the cluster blue in network", "add --yes",
    ]);
    assert!(rig.provider.creates.lock().is_empty() && rig.provider_has_stopped());
}

#[tokio::test]
async fn on_a_terminal_it_goes_on_only_after_a_yes() {
    const ON_A_TERMINAL: &str = "import os, pty, sys; \
        sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";
    for (answer, status, made) in [("\n", 1, 0), ("\x03", 1, 0), ("Y\n", 0, 1)] {
        let rig = Rig::start(None).await;
        rig.write("provider.sh", PROVIDER);
        let mut command = rig.program("python3");
        command.args(["-c", ON_A_TERMINAL, SUITE, START, "--only=gone_means"]).args(FILES);
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        let mut screen = BufReader::new(child.stdout.take().unwrap());
        let mut shown = Vec::new();
        while !shown.ends_with(b"[y/N]") {
            assert_ne!(screen.read_until(b']', &mut shown).await.unwrap(), 0, "it did not ask");
        }
        let mut keyboard = child.stdin.take().unwrap();
        keyboard.write_all(answer.as_bytes()).await.unwrap();
        let (code, _) = ended(child.wait_with_output()).await;
        assert_eq!((code, rig.provider.made().len()), (Some(status), made), "{answer:?}");
    }
}

#[tokio::test]
async fn a_check_that_fails_ends_the_run_unless_it_is_skipped() {
    let rig = Rig::start(Some(Defect::CheckCriesWolf)).await;
    let (code, said) = rig.start_and_run("--yes --only gone_means").await;
    assert_says(&said, &["error: region: is unknown", "--skip check_passes_a_working_spec"]);
    assert_eq!((code, rig.provider.made().len()), (Some(2), 0));
    assert_says(&rig.read(REPORT), &["\"canLaunch\": false"]);
    let (code, said) = rig.start_and_run("--yes --only gone_means --skip check_passes").await;
    assert_eq!((code, rig.provider.made().len()), (Some(0), 1), "{said}");
}

#[tokio::test]
async fn a_provider_that_cannot_start_is_quoted() {
    let rig = Rig::start(None).await;
    let mut command = rig.program(SUITE);
    command.args(FILES).arg("--start=WHY=broken sh -c 'echo $WHY; exit 3'");
    let (code, said) = ended(command.output()).await;
    assert_eq!(code, Some(2));
    assert_says(&said, &["ended with exit status: 3", "provider.log ends:\n  broken"]);
}

/// The cluster ID and user data of the last Create.
fn last_create(rig: &Rig) -> (String, String) {
    let scope = rig.provider.creates.lock().last().unwrap().scope.clone();
    let user_data = String::from_utf8_lossy(scope.user_data().unwrap().expose()).into_owned();
    (scope.context.cluster_id.to_string(), user_data)
}

#[tokio::test]
async fn a_real_clusters_manifest_is_set_apart_from_that_cluster() {
    const JOINS: &str = "#!/bin/kubeadm-join";
    let rig = Rig::start(None).await;
    let annotated = "      annotations: {metal3.io/BareMetalHost: a/b}\n      labels:";
    let master = MACHINE_SET
        .replace("      labels:", annotated)
        .replace("blue}", "blue, machine.openshift.io/cluster-api-machine-role: master}")
        .replace("{kind: M", "{LoadBalancers: [{name: api-int}], kind: M");
    rig.write("machine.yaml", &master);
    rig.write("secrets.yaml", &secrets().replace("#cloud-config", JOINS));
    let (code, said) = rig.start_and_run("--yes --only gone_means").await;
    assert_eq!(code, Some(0), "{said}");
    let (cluster, user_data) = last_create(&rig);
    assert!(cluster == "conformance" && !user_data.contains("join"), "{cluster} {user_data}");
    let request = rig.provider.creates.lock()[0].clone();
    assert_eq!(request.machine.labels.values().collect::<Vec<_>>(), ["conformance"]);
    assert!(request.machine.annotations.is_empty());
    assert!(request.scope.secret(SecretPurpose::UserData).unwrap().is_generated());
    assert_says(&request.scope.spec_json, &["blue-network"]);
    assert!(!request.scope.spec_json.contains("api-int"), "{}", request.scope.spec_json);
    assert_says(&said, &["Left out of the spec", "loadBalancers"]);

    // On request, and with --provider, it is used as it stands, but never in silence.
    let flags = "--yes --only gone_means --cluster-id blue --keep-user-data";
    for mut command in [rig.starting(flags), rig.command("--only gone_means")] {
        let (code, said) = ended(command.output()).await;
        assert_eq!((code, last_create(&rig)), (Some(0), ("blue".into(), JOINS.into())), "{said}");
        assert_says(&said, &["report these instances as orphans", "so will these instances"]);
    }
}

#[tokio::test]
async fn a_spec_that_boots_with_more_than_the_stand_in_is_refused() {
    let rig = Rig::start(None).await;
    rig.write("machine.yaml", &MACHINE_SET.replace("{kind: M", "{ignKey: worker.ign, kind: M"));
    let (code, said) = rig.start_and_run("--yes --only gone_means").await;
    assert_eq!((code, rig.provider.made().len()), (Some(2), 0), "{said}");
    assert_says(&said, &["ignKey", "--keep-user-data"]);
    let (code, said) = rig.start_and_run("--yes --only gone_means --keep-user-data").await;
    assert_eq!((code, rig.provider.made().len()), (Some(0), 1), "{said}");
}

#[tokio::test]
async fn the_user_data_secret_need_not_be_given() {
    let rig = Rig::start(None).await;
    rig.write("secrets.yaml", &secrets().replace("name: boot", "name: unused"));
    let (code, said) = rig.start_and_run("--yes --only gone_means").await;
    assert_eq!(code, Some(0), "{said}");
    assert_says(&last_create(&rig).1, &["ignition"]);
}

#[tokio::test]
async fn a_signal_to_the_whole_process_group_leaves_nothing() {
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        let rig = Rig::start(Some(Defect::NeverCompletesSetUp)).await;
        let mut child = rig.under_way(rig.starting(ENDLESS)).await;
        // As when the terminal has gone.
        drop((child.stdout.take(), child.stderr.take()));
        killpg(pid(&child), signal).unwrap();
        let (code, _) = ended(child.wait_with_output()).await;
        assert_eq!((code, rig.provider.servers(), rig.ledger().len()), (Some(1), 0, 0), "{signal}");
        assert!(rig.provider_has_stopped());
        assert_says(&rig.read(REPORT), &["\"unfinished\""]);
    }
}

#[tokio::test]
async fn under_nohup_a_hang_up_changes_nothing() {
    let rig = Rig::start(None).await;
    rig.write("provider.sh", PROVIDER);
    let mut command = rig.program("nohup");
    command.args([SUITE, START, "--yes", "--only=gone_means,delete_is_repeatable"]).args(FILES);
    let held = rig.provider.replies.lock().await;
    let child = rig.under_way(command).await;
    killpg(pid(&child), Signal::SIGHUP).unwrap();
    drop(held);
    let (code, said) = ended(child.wait_with_output()).await;
    assert_eq!(code, Some(0), "{said}");
}

#[tokio::test]
async fn after_a_kill_in_the_midst_of_a_create_the_next_run_cleans_up() {
    let rig = Rig::start(None).await;
    let held = rig.provider.replies.lock().await;
    let mut child = rig.under_way(rig.starting(ENDLESS)).await;
    let (code, said) = rig.start_and_run("--clean-up").await;
    assert!(code == Some(2) && said.contains("another run is using it"), "{said}");
    kill(pid(&child), Signal::SIGKILL).unwrap();
    child.wait().await.unwrap();
    until(|| rig.provider_has_stopped()).await;
    drop(held);
    let [entry] = &rig.ledger()[..] else { panic!("{:?}", rig.ledger()) };
    assert!(!entry.contains("horse") && !entry.contains("cloud-config"), "{entry}");

    // Neither another account nor a wrong password may make it forget the instance.
    for (file, text, says) in [
        (
            "machine.yaml",
            MACHINE_SET.replace("{kind: M", "{region: south, kind: M"),
            "that run's manifest",
        ),
        ("secrets.yaml", secrets().replace("other", "machines"), "refuses the credentials"),
    ] {
        let right = rig.read(file);
        rig.write(file, &text);
        let (code, said) = rig.start_and_run("--clean-up").await;
        assert!(code == Some(2) && said.contains(says), "{said}");
        assert_eq!((rig.provider.servers(), rig.ledger().len()), (1, 1));
        rig.write(file, &right);
    }
    let (code, said) = rig.start_and_run("--output elsewhere --only describe").await;
    assert!(code == Some(2) && said.contains("has left these behind: mwc-"), "{said}");

    let (code, said) = rig.start_and_run("--yes --only gone_means").await;
    assert_says(&said, &["An earlier run did not finish. Deleting mwc-"]);
    assert_eq!((code, rig.provider.servers(), rig.ledger().len()), (Some(0), 0, 0), "{said}");
}

#[tokio::test]
async fn an_answer_that_may_be_from_another_cloud_empties_no_ledger() {
    let other = Rig::start(None).await;
    let elsewhere = other.dir.path().to_str().unwrap();
    for was_seen in [false, true] {
        let rig = Rig::start(Some(Defect::NeverCompletesSetUp)).await;
        let held = Some(rig.provider.replies.lock().await).filter(|_| !was_seen);
        let mut child = rig.under_way(rig.starting(ENDLESS)).await;
        until(|| !was_seen || rig.ledger().concat().contains("memory://")).await;
        kill(pid(&child), Signal::SIGKILL).unwrap();
        child.wait().await.unwrap();
        until(|| rig.provider_has_stopped()).await;
        drop(held);
        let entry = rig.ledger().concat();

        // The environment leads elsewhere, or a file that the suite knows nothing of.
        let mut command = rig.starting("--clean-up");
        if was_seen {
            rig.write("provider.sh", &PROVIDER.replace("$PWD", elsewhere));
        } else {
            command.env("CLOUD", elsewhere);
        }
        let (code, said) = ended(command.output()).await;
        assert_eq!((code, rig.provider.servers(), rig.ledger().len()), (Some(1), 1, 1), "{said}");
        assert_says(&said, &["--same-cloud"]);

        // A provider that shows the instance is believed, however it was started.
        let (code, said) = ended(rig.starting("--clean-up").env("NEW", "1").output()).await;
        assert_eq!((code, rig.provider.servers(), rig.ledger().len()), (Some(0), 0, 0), "{said}");

        // The instance has gone. That needs the user's word only if the earlier run saw it.
        rig.write(&format!("{LEDGER}/000000.json"), &entry);
        let flags = if was_seen { "--clean-up --same-cloud" } else { "--clean-up" };
        let (code, said) = rig.start_and_run(flags).await;
        assert_eq!((code, rig.ledger().len()), (Some(0), 0), "{said}");
    }
}

#[tokio::test]
async fn a_clean_up_that_is_given_up_stays_in_the_ledger() {
    let rig = Rig::start(Some(Defect::NeverCompletesSetUp)).await;
    let mut child = rig.under_way(rig.starting(ENDLESS)).await;
    let held = rig.provider.replies.lock().await;
    killpg(pid(&child), Signal::SIGINT).unwrap();
    let mut notes = BufReader::new(child.stderr.take().unwrap()).lines();
    while !notes.next_line().await.unwrap().unwrap().starts_with("Stopping") {}
    killpg(pid(&child), Signal::SIGINT).unwrap();
    let (code, said) = ended(child.wait_with_output()).await;
    assert_eq!((code, rig.ledger().len()), (Some(1), 1), "{said}");
    drop(held);
    let (code, said) = rig.start_and_run("--clean-up").await;
    assert_eq!((code, rig.provider.servers(), rig.ledger().len()), (Some(0), 0, 0), "{said}");
}

#[tokio::test]
async fn no_create_is_sent_that_the_ledger_cannot_hold() {
    let rig = Rig::start(None).await;
    fs::create_dir_all(rig.dir.path().join(LEDGER).join("000000.draft")).unwrap();
    let (code, said) = rig.start_and_run("--yes --only gone_means").await;
    assert!(code == Some(1) && said.contains("cannot write the ledger"), "{said}");
    assert!(rig.provider.creates.lock().is_empty());
}

#[tokio::test]
async fn a_stored_entry_is_cleaned_up_and_one_that_is_not_ours_is_refused() {
    let rig = Rig::start(None).await;
    fs::create_dir_all(rig.dir.path().join(LEDGER)).unwrap();
    let file = format!("{LEDGER}/000000.json");
    for entry in stored::samples::<Value>("conformance ledger entry") {
        for bad in [entry.to_string().replace("mwc-", "worker-"), "{".into()] {
            rig.write(&file, &bad);
            let (code, said) = rig.start_and_run("--clean-up").await;
            assert!(code == Some(2) && said.contains("000000.json: mend it"), "{said}");
        }
        rig.write(&file, &entry.to_string());
        let (code, said) = rig.start_and_run("--clean-up --same-cloud").await;
        assert_eq!((code, rig.ledger().len()), (Some(0), 0), "{said}");
    }
}

#[tokio::test]
async fn the_report_has_kinds_and_codes_and_none_of_the_clouds_words() {
    for (refusal_code, kept) in [("AuthFailure", "AuthFailure"), ("Denied123456789012", "withheld")]
    {
        let personality = Personality { refusal_code, ..plain() };
        let rig = Rig::serving(Reference::new(personality, Some(Defect::GoneAtOnce))).await;
        let (code, said) = rig.start_and_run("--yes --only gone_means,are_not_authorised").await;
        assert!(code == Some(1) && said.contains("memory://server"), "{said}");

        let text = rig.read(REPORT);
        assert!(!text.contains("123456789012") && !text.contains(PASSWORD), "{text}");
        let mut report: Value = serde_json::from_str(&text).unwrap();
        for case in report["cases"].as_array_mut().unwrap() {
            assert!(case.as_object_mut().unwrap().remove("milliseconds").unwrap().is_u64());
        }
        let refusal = json!({"call": "Create", "kind": "NotAuthorised", "code": kept});
        let expected = json!({
            "suite": env!("CARGO_PKG_VERSION"),
            "provider": "memory",
            "version": "1",
            "passed": false,
            "check": {
                "canLaunch": true, "passed": 1, "unchecked": 0, "warnings": 0, "failed": 0, "error": null,
            },
            "cases": [
                {"case": "gone_means_gone", "outcome": "failed", "leftovers": 1, "errors": []},
                {
                    "case": "wrong_credentials_are_not_authorised",
                    "outcome": "passed", "leftovers": 0, "errors": [refusal],
                },
            ],
        });
        assert_eq!(report, expected);
    }
}
