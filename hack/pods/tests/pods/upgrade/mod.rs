//! Upgrading from the last release's real programs, as docs/upgrading.md says to.

mod by_hand;
mod fleet;
mod history;
mod with_operator;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

/// The last release's files, with its programs in `bin/`. They are built on first use.
async fn last_release() -> Result<PathBuf> {
    let script = Command::new(lab::repo_root().join("hack/stored/last-release"));
    let folder = lab::output(script).await.context("cannot build the last release")?;
    Ok(folder.trim_end_matches('\n').into())
}
