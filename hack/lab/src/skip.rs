//! Leaving out a test whose back end is missing.

use std::io::{self, Write};
use std::{env, thread};

use anyhow::{Result, ensure};

/// Says that the calling test is skipped, in a line that `hack/test` counts. Fails if `CI` is set.
pub fn skip(why: &str) -> Result<()> {
    ensure!(env::var_os("CI").is_none_or(|ci| ci.is_empty()), "CI skips no test, but {why}");
    let line = format!("SKIPPED {}: {why}\n", thread::current().name().unwrap_or("a test"));
    // The test harness captures `eprintln!`, but not this. One write, or its own lines cut in.
    Ok(io::stderr().write_all(line.as_bytes())?)
}
