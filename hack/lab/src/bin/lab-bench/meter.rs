//! What `/proc` says of processes and of the machine.

use std::fs;

use anyhow::{Context, Result};

/// The sum over some processes.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub cpu_seconds: f64,
    /// Resident, with the pages of the program's own file.
    pub mebibytes: f64,
    pub peak_mebibytes: f64,
}

/// `/proc` counts in these, whatever the kernel's own clock does.
const TICKS_A_SECOND: f64 = 100.0;

pub fn usage(pids: &[u32]) -> Result<Usage> {
    let mut sum = Usage::default();
    for pid in pids {
        let read = |file| {
            fs::read_to_string(format!("/proc/{pid}/{file}"))
                .with_context(|| format!("process {pid} has ended"))
        };
        let (stat, status) = (read("stat")?, read("status")?);
        // utime and stime. The name before them may hold spaces and brackets.
        let ticks = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
        let ticks = ticks.map(str::parse::<f64>).sum::<Result<f64, _>>()?;
        // Both can only fall short: ticks are rounded down, and the finer count lacks threads that have ended.
        sum.cpu_seconds += seconds_of_threads(*pid)?.max(ticks / TICKS_A_SECOND);
        sum.mebibytes += mebibytes(&status, "VmRSS")?;
        sum.peak_mebibytes += mebibytes(&status, "VmHWM")?;
    }
    Ok(sum)
}

/// The CPU time of the process's present threads, which the scheduler counts in nanoseconds.
fn seconds_of_threads(pid: u32) -> Result<f64> {
    let mut nanoseconds = 0.0;
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let thread = thread?.path();
        match fs::read_to_string(thread.join("schedstat")) {
            Ok(text) => nanoseconds += text.split(' ').next().unwrap_or_default().parse::<f64>()?,
            Err(_) if !thread.exists() => {}
            Err(error) => return Err(error).context("cannot read a thread's schedstat in /proc"),
        }
    }
    Ok(nanoseconds / 1e9)
}

pub fn hardware() -> Result<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let model = field(&cpus, "model name").unwrap_or("an unnamed CPU");
    let memory = mebibytes(&fs::read_to_string("/proc/meminfo")?, "MemTotal")? / 1024.0;
    Ok(format!("{} cores of {model}, {memory:.0} GiB", std::thread::available_parallelism()?))
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}

fn mebibytes(text: &str, name: &str) -> Result<f64> {
    let kibibytes = field(text, name).with_context(|| format!("/proc has no {name}"))?;
    Ok(kibibytes.trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}
