//! What a new server holds, and putting a used one back to that.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::ByteString;
use serde_json::Value;

use crate::components::Components;
use crate::process;

/// The API server renews these by itself.
const ITS_OWN: [&str; 2] = ["/registry/leases/kube-system/apiserver-", "/registry/ranges/"];
/// Removing these would leave their kinds in kubectl's cache.
const DEFINITIONS: &str = "/registry/apiextensions.k8s.io/";

pub(crate) struct Blank {
    revisions: BTreeMap<String, u64>,
    files: BTreeSet<PathBuf>,
}

impl Blank {
    pub(crate) async fn of(server: &Components) -> Result<Self> {
        Ok(Self { revisions: revisions(server).await?, files: files(server)? })
    }

    /// Removes what was added since. It works in etcd, where no finalizer or webhook can object, and
    /// the API server's caches follow. Fails if anything older was changed, or a kind was added.
    pub(crate) async fn restore(&self, server: &Components) -> Result<()> {
        for path in files(server)?.difference(&self.files) {
            fs::remove_file(path).or_else(|_| fs::remove_dir_all(path))?;
        }
        // A request whose sender has died may still be on its way.
        for _ in 0..3 {
            let mut added = revisions(server).await?;
            for (key, revision) in &self.revisions {
                ensure!(added.remove(key) == Some(*revision), "{key} has changed");
            }
            ensure!(!added.keys().any(|key| key.starts_with(DEFINITIONS)), "a kind was added");
            if added.is_empty() {
                return Ok(());
            }
            let added = Vec::from_iter(added.into_keys());
            // etcd's limit for one transaction.
            for some in added.chunks(128) {
                let deletions: String = some.iter().map(|key| format!("del {key:?}\n")).collect();
                let mut etcdctl = server.etcdctl();
                etcdctl.arg("txn").stdin(process::input(&format!("\n{deletions}\n\n"))?);
                process::output(etcdctl).await?;
            }
        }
        bail!("objects keep appearing")
    }
}

async fn revisions(server: &Components) -> Result<BTreeMap<String, u64>> {
    let mut etcdctl = server.etcdctl();
    etcdctl.args(["get", "--prefix", "/", "--keys-only", "--write-out=json"]);
    let reply: Value = serde_json::from_str(&process::output(etcdctl).await?)?;
    let mut revisions = BTreeMap::new();
    for entry in reply["kvs"].as_array().context("etcd has no keys")? {
        let key = String::from_utf8(serde_json::from_value::<ByteString>(entry["key"].clone())?.0)?;
        if !ITS_OWN.iter().any(|prefix| key.starts_with(prefix)) {
            revisions.insert(key, entry["mod_revision"].as_u64().context("a key has no revision")?);
        }
    }
    Ok(revisions)
}

fn files(server: &Components) -> Result<BTreeSet<PathBuf>> {
    fs::read_dir(&server.dir)?.map(|entry| Ok(entry?.path())).collect()
}
