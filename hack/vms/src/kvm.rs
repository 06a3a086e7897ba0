//! Whether KVM works. Inside a virtual machine, `/dev/kvm` may open and yet fail to run a guest.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use lab::{Process, Scratch, eventually};

pub const DEVICE: &str = "/dev/kvm";
/// A KVM that needs longer than this is no better than emulation.
const DEADLINE: Duration = Duration::from_secs(30);
/// What the small guest of hack/clouds/libvirt prints once it has booted.
const BOOTED: &str = "BEGIN";
/// QEMU pauses the guest after these, and does not exit.
const FAILURES: [&str; 2] = ["KVM internal error", "KVM: entry failed"];

/// Boots a small Linux with KVM, or says why it cannot. `libvirt` is the prefix of those tools.
pub async fn probe(libvirt: &Path) -> Result<()> {
    if !Path::new(DEVICE).exists() {
        bail!("there is no {DEVICE}");
    }
    let mut command = Command::new(libvirt.join("usr/bin/qemu-system-x86_64"));
    command.current_dir(libvirt).env("LD_LIBRARY_PATH", libvirt.join("lib"));
    command.args(["-accel", "kvm", "-cpu", "host", "-m", "192", "-nodefaults"]);
    command.args(["-L", "usr/share/qemu", "-L", "usr/share/seabios"]);
    command.args(["-display", "none", "-serial", "stdio"]);
    command.args(["-drive", "file=images/linux,if=virtio,readonly=on"]);
    let dir = Scratch::new()?;
    let mut qemu = Process::from_command(command, dir.path().join("qemu.log"))?;
    let log = eventually("a trial guest", DEADLINE, async || {
        let has_ended = qemu.exited().is_some();
        let log = qemu.log();
        let is_settled = FAILURES.iter().chain([&BOOTED]).any(|text| log.contains(text));
        (has_ended || is_settled).then_some(log).context("it has not booted")
    })
    .await?;
    if !log.contains(BOOTED) {
        bail!("a trial guest failed with \"{}\"", log.lines().next().unwrap_or_default());
    }
    Ok(())
}
