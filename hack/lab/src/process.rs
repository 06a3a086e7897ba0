//! A background program with a log file, which cannot outlive its owner.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::eventually;
use crate::watchdog::Watchdog;

const TAIL_LINES: usize = 40;
const TERMINATION_DEADLINE: Duration = Duration::from_secs(30);
/// Everything here is on loopback, where a proxy would only get in the way.
const PROXY_VARIABLES: [&str; 3] = ["http_proxy", "https_proxy", "all_proxy"];

/// A running program. Dropping it kills the program and its children; if that happens during a
/// panic, the end of its log is printed.
pub struct Process {
    command: Command,
    log_path: PathBuf,
    child: Child,
    watchdog: Option<Watchdog>,
}

impl Process {
    /// Starts `program`, appending its standard output and error to the file `log`.
    pub fn spawn(
        program: impl AsRef<OsStr>,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
        log: impl Into<PathBuf>,
    ) -> Result<Self> {
        let mut command = Command::new(program);
        command.args(args);
        Self::from_command(command, log)
    }

    /// Like [`Self::spawn`], for a program that needs its own environment or working directory.
    pub fn from_command(mut command: Command, log: impl Into<PathBuf>) -> Result<Self> {
        let log_path = log.into();
        let log = File::options().create(true).append(true).open(&log_path);
        let log = log.with_context(|| format!("cannot open {}", log_path.display()))?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        drop_inherited_proxies(&mut command);
        let (child, watchdog) = launch(&mut command)?;
        Ok(Self { command, log_path, child, watchdog: Some(watchdog) })
    }

    /// The process id, which changes with each restart.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends a signal. Fails if the program has ended.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once reaped, the id may be someone else's.
        self.ensure_running()?;
        kill(Pid::from_raw(self.pid().cast_signed()), signal)
            .with_context(|| format!("cannot send {signal} to {}", self.name()))
    }

    /// Sends SIGKILL to the program and its children, and reaps it. Harmless if it has ended.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        self.watchdog = None;
    }

    /// Sends SIGTERM, unless the program has ended already, and waits for its exit status.
    pub async fn terminate(&mut self) -> Result<ExitStatus> {
        if self.exited().is_none() {
            self.signal(Signal::SIGTERM)?;
        }
        self.wait(TERMINATION_DEADLINE).await
    }

    /// Waits for the program to end by itself.
    pub async fn wait(&mut self, deadline: Duration) -> Result<ExitStatus> {
        let what = format!("{} to exit", self.name());
        eventually(&what, deadline, async || self.exited().context("it is still running")).await
    }

    /// The exit status, if the program has ended.
    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Fails, with the end of the log, if the program has ended.
    pub fn ensure_running(&mut self) -> Result<()> {
        match self.exited() {
            None => Ok(()),
            Some(status) => bail!("{} has ended ({status})\n{}", self.name(), self.tail()),
        }
    }

    /// Kills the program if it still runs, and starts it again with the same arguments and log.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        let (child, watchdog) = launch(&mut self.command)?;
        self.child = child;
        self.watchdog = Some(watchdog);
        Ok(())
    }

    /// All that the program has printed, across restarts.
    pub fn log(&self) -> String {
        match fs::read(&self.log_path) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) => format!("cannot read {}: {error}", self.log_path.display()),
        }
    }

    /// The last lines of the log, under a heading that names it.
    pub fn tail(&self) -> String {
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        let last = &lines[lines.len().saturating_sub(TAIL_LINES)..];
        format!("---- end of {} ----\n{}", self.log_path.display(), last.join("\n"))
    }

    fn name(&self) -> String {
        let program = Path::new(self.command.get_program());
        program.file_name().unwrap_or_default().display().to_string()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("{}", self.tail());
        }
    }
}

/// Hides this program's proxy settings from `command`, but keeps any that it was given on purpose.
pub(crate) fn drop_inherited_proxies(command: &mut Command) {
    for name in PROXY_VARIABLES.iter().flat_map(|name| [name.to_string(), name.to_uppercase()]) {
        if !command.get_envs().any(|(given, _)| *given == *name) {
            command.env_remove(name);
        }
    }
}

fn launch(command: &mut Command) -> Result<(Child, Watchdog)> {
    let watchdog = Watchdog::for_processes()?;
    watchdog.adopt(command);
    let child = command.spawn();
    let child =
        child.with_context(|| format!("cannot start {}", command.get_program().display()))?;
    Ok((child, watchdog))
}

/// A standard input that holds `text`.
pub(crate) fn input(text: &str) -> Result<Stdio> {
    let mut file = tempfile::tempfile()?;
    file.write_all(text.as_bytes())?;
    file.rewind()?;
    Ok(file.into())
}

/// Runs `command` to its end and gives its standard output. It is killed if the future is dropped.
pub async fn output(mut command: Command) -> Result<String> {
    let watchdog = Watchdog::for_processes()?;
    watchdog.adopt(&mut command);
    let program = command.get_program().display().to_string();
    let mut command = tokio::process::Command::from(command);
    let child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn();
    let output =
        child.with_context(|| format!("cannot start {program}"))?.wait_with_output().await?;
    if !output.status.success() {
        bail!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr).trim_end());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
