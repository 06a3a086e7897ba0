//! A pool and a node's disk, as a release's own programs left them.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::Path,
    process::Command,
};

use anyhow::{Result, ensure};
use machine_config::daemon::Files;
use machine_config_plan::{Config, config::File};
use serde_json::{Value, json};

use crate::rig::Rig;

/// Each file is its mode and its text, and each link its target.
fn unpack(disk: &Value, root: &Path) -> Result<()> {
    for (path, item) in stored::read::<BTreeMap<String, Value>>(disk) {
        let place = root.join(path);
        fs::create_dir_all(place.with_file_name(""))?;
        if let Some(target) = item.as_str() {
            symlink(target, place)?;
        } else {
            let (mode, text): (u32, String) = stored::read(&item);
            // Only root could give a file back to root.
            let own = root.metadata()?;
            let owner = format!(r#""uid":{},"gid":{}"#, own.uid(), own.gid());
            fs::write(&place, text.replace(r#""uid":0,"gid":0"#, &owner))?;
            fs::set_permissions(place, fs::Permissions::from_mode(mode))?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_node_that_a_release_configured_is_taken_over_with_no_drain_or_reboot() -> Result<()> {
    for sample in stored::samples::<Value>("configured node") {
        let mut rig = Rig::start(None).await?;
        rig.controller.kill();
        rig.cluster
            .apply(
                &json!({"apiVersion": "v1", "kind": "List", "items": sample["objects"]})
                    .to_string(),
            )
            .await?;
        unpack(&sample["disk"], &rig.cluster.dir().join("a/root"))?;
        let host = rig.host("a", "worker", &["systemctl"]).await?;
        rig.controller.restart()?;
        let first = rig.until_updated("worker", 1, "").await?;

        // A change that needs no reboot shows that nothing else was waiting to ride along.
        let keys = json!({"users": [{"name": "core", "sshAuthorizedKeys": ["ssh-ed25519 later"]}]});
        rig.config(
            "60-keys",
            "worker",
            json!({"config": {"ignition": {"version": "3.2.0"}, "passwd": keys}}),
        )
        .await?;
        let second = rig.until_updated("worker", 1, &first).await?;
        assert_eq!(host.state()?["boots"], 0, "{}", host.daemon.log());
        assert!(!rig.controller.log().contains("Cordon"), "{}", rig.controller.log());

        // The originals that the release kept still come back.
        rig.cluster.kubectl(&["delete", "mc", "50-own"]).await?;
        rig.until_updated("worker", 1, &second).await?;
        assert_eq!(host.text("/etc/motd").as_deref(), Some("shipped"));
        assert!(!host.path("/etc/systemd/system/own.service").exists());
    }
    Ok(())
}

fn mode(path: &Path) -> Result<u32> {
    Ok(path.metadata()?.mode() & 0o7777)
}

#[test]
fn a_stored_ledger_keeps_a_directorys_rights_and_a_supplied_file() -> Result<()> {
    for disk in stored::samples::<Value>("disk with a directory and a supplied file") {
        let root = tempfile::tempdir()?;
        unpack(&disk, root.path())?;
        let mut files = Files::open(root.path())?;
        files.apply(&Config::default())?;
        assert_eq!(mode(&root.path().join("etc/shared"))?, 0o750);
        assert!(root.path().join("etc/ca.crt").exists());
        files.supply(BTreeMap::new(), &Config::default())?;
        assert!(!root.path().join("etc/ca.crt").exists());
    }
    Ok(())
}

#[test]
fn a_stored_undo_log_takes_more_entries_and_restores_them_all() -> Result<()> {
    for disk in stored::samples::<Value>("disk with an undo log") {
        let scratch = tempfile::tempdir()?;
        let root = scratch.path().canonicalize()?;
        unpack(&disk, &root)?;
        let files = [("/etc/later".into(), File::new("ours", 0o644))].into();
        Files::open(&root)?.apply(&Config { files, ..Config::default() })?;

        let script = lab::repo_root().join("machine-config/runtime/src/daemon/undo/restore.sh");
        let log = root.join("var/lib/millwright/undo/log");
        assert!(Command::new("sh").args([&script, &log, &root]).status()?.success());
        assert_eq!(fs::read_to_string(root.join("etc/motd"))?, "shipped");
        assert_eq!(
            [mode(&root.join("etc/motd"))?, mode(&root.join("etc/shared"))?],
            [0o640, 0o750]
        );
        assert_eq!(fs::read_link(root.join("etc/relinked"))?, Path::new("shipped"));
        assert!(!root.join("etc/made").exists() && !root.join("etc/later").exists());
    }
    Ok(())
}

#[tokio::test]
async fn an_update_that_a_node_undid_under_a_release_ends_as_a_failure() -> Result<()> {
    for disk in stored::samples::<Value>("disk of a node that undid an update") {
        let rig = Rig::start(None).await?;
        unpack(&disk, &rig.cluster.dir().join("a/root"))?;
        let host = rig.host("a", "worker", &["systemctl"]).await?;
        rig.wait("the undo to be cleared away", async || {
            ensure!(!host.path("/var/lib/millwright/undo").exists(), "{}", host.daemon.tail());
            Ok(())
        })
        .await?;
        let why = "undid the update: it is not running. The kubelet last said: unknown flag";
        assert!(host.daemon.log().contains(why), "{}", host.daemon.log());
        // The node has rebooted since it put its files back.
        assert_eq!(host.state()?["boots"], 0);
        let passwords = host.text("/etc/millwright/machine-config/passwords.json");
        let passwords: Value = serde_json::from_str(&passwords.unwrap_or_default())?;
        assert_eq!(passwords["data"], json!({"other": "$6$other$hash"}));
    }
    Ok(())
}
