//! Finds what tests need on this machine: programs, input files and ports.

use std::env;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::{process, skip};

/// The top of the checkout.
pub fn repo_root() -> PathBuf {
    // A binary in a shared target directory may have been compiled in another checkout, so what
    // cargo says at run time comes first.
    let running = env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from);
    let compiled = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut candidates = running.iter().flat_map(|dir| dir.ancestors()).chain(compiled.ancestors());
    candidates.find(|dir| dir.join("hack/tools").is_file()).unwrap_or(compiled).to_owned()
}

/// The workspace binary `name`, of the same profile as the running program. It is not built here.
pub fn binary(name: &str) -> Result<PathBuf> {
    let running = env::current_exe().context("cannot find the running program")?;
    let profile = running.ancestors().skip(1).find(|dir| !dir.ends_with("deps"));
    let path = profile.context("the running program is in no directory")?.join(name);
    ensure!(
        path.is_file(),
        "{} is missing; build it with `cargo build --workspace --all-targets`, or run hack/test",
        path.display()
    );
    Ok(path)
}

/// The folder of other people's manifests that `MILLWRIGHT_CORPUS` names. If that is unset, says
/// that the test is skipped and gives `None`.
///
/// # Panics
///
/// If the variable names no folder, or is unset while `CI` is set.
pub fn corpus() -> Option<PathBuf> {
    if let Some(dir) = env::var_os("MILLWRIGHT_CORPUS").filter(|dir| !dir.is_empty()) {
        // Cargo runs each test in its own crate's directory, which is not what the user meant.
        let dir = repo_root().join(dir);
        assert!(dir.is_dir(), "MILLWRIGHT_CORPUS names {}, which is no folder", dir.display());
        return Some(dir);
    }
    if let Err(error) = skip("MILLWRIGHT_CORPUS is not set") {
        panic!("{error}");
    }
    None
}

/// A loopback port that was free a moment ago.
pub fn free_port() -> Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("no port is free")?;
    Ok(listener.local_addr()?.port())
}

/// The bin directory of a set of `hack/tools`, which is installed first if need be.
pub async fn tools(set: &str) -> Result<PathBuf> {
    let mut tools = Command::new(repo_root().join("hack/tools"));
    tools.arg(set).stdin(Stdio::null());
    let dir = process::output(tools).await.with_context(|| format!("hack/tools {set} failed"))?;
    Ok(PathBuf::from(dir.trim_end_matches('\n')))
}
