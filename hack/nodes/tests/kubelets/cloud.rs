//! actuator-containers and its instances, as someone with a shell on each would see them.

use std::collections::BTreeSet;
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use lab::Process;
use nodes::ControlPlane;

pub const ROUTER: Ipv4Addr = Ipv4Addr::new(10, 99, 0, 1);
const BRIDGE: &str = "instances";

pub struct Cloud {
    pub provider: Process,
    pub url: String,
    folder: PathBuf,
}

/// The root file system that the instances boot. It is built first if need be.
pub async fn root() -> Result<PathBuf> {
    Ok(lab::tools("nodes").await?.with_file_name("root"))
}

/// Makes the instances' network, in the sandbox. This machine may have no `ip`, so it is the guest's.
pub async fn make_network(_: &pods::Sandbox, root: &Path) -> Result<()> {
    for change in [
        "link set lo up",
        // Without an address of its own, a bridge changes it as ports come and go.
        &format!("link add {BRIDGE} address 52:54:00:00:00:01 type bridge"),
        &format!("address add {ROUTER}/24 dev {BRIDGE}"),
        &format!("link set {BRIDGE} up"),
    ] {
        let mut ip = Command::new("chroot");
        ip.arg(root).arg("/bin/ip").args(change.split(' ')).stderr(Stdio::piped());
        lab::output(ip).await.with_context(|| format!("ip {change}"))?;
    }
    Ok(())
}

impl Cloud {
    pub fn start(plane: &ControlPlane, root: &Path) -> Result<Self> {
        let folder = plane.dir().join("instances");
        let url = format!("unix://{}/containers.sock", plane.dir().display());
        let mut command = plane.command(lab::binary("actuator-containers")?);
        command.args(["serve", "--log-level=debug", "--listen", &url, "--bridge", BRIDGE]);
        command.arg(format!("--router={ROUTER}")).arg("--folder").arg(&folder);
        command.arg("--root").arg(root);
        // It finds its script by this.
        command.env("CARGO_MANIFEST_DIR", lab::repo_root());
        let provider = Process::from_command(command, plane.dir().join("provider.log"))?;
        Ok(Self { provider, url, folder })
    }

    /// The names of the Machines that have an instance.
    pub fn instances(&self) -> Result<BTreeSet<String>> {
        let folders = fs::read_dir(&self.folder)?.flatten().filter(|it| it.path().is_dir());
        Ok(folders.map(|it| it.file_name().display().to_string()).collect())
    }

    /// Keeps new instances from booting, until [`Self::release`].
    pub fn hold(&self) -> Result<()> {
        Ok(fs::write(self.folder.join("hold"), "")?)
    }

    pub fn release(&self) -> Result<()> {
        Ok(fs::remove_file(self.folder.join("hold"))?)
    }

    /// Runs a script as root on the Machine's instance, and gives its output.
    pub async fn shell(&self, machine: &str, script: &str) -> Result<String> {
        let pid = fs::read_to_string(self.folder.join(machine).join("pid"));
        let pid = pid.with_context(|| format!("{machine} has not booted"))?;
        let mut shell = Command::new("nsenter");
        shell.env_clear().env("PATH", "/usr/sbin:/usr/bin").stdin(Stdio::null());
        shell.args(["--all", "--root", "--wd", "--target", pid.trim()]);
        // Until the instance has its own root, the script would reach this machine's files.
        let script = format!("test -e /var/lib/cloud/seed/nocloud; {script}");
        shell.args(["sh", "-ec", &script]).stderr(Stdio::piped());
        let output = lab::output(shell).await.with_context(|| format!("on {machine}: {script}"))?;
        Ok(output.trim_end().to_owned())
    }

    /// Prints what may explain a failure.
    pub async fn explain(&self) {
        println!("{}", self.provider.tail());
        let logs = "tail -n 15 /var/log/cloud-init-output.log || true; \
            for unit in millwright-join kubelet; do journalctl --lines=25 --unit=$unit; done";
        for machine in self.instances().unwrap_or_default() {
            let boot = fs::read_to_string(self.folder.join(&machine).join("container.log"));
            let logs = self.shell(&machine, logs).await.unwrap_or_else(|it| format!("{it:#}"));
            println!("---- instance {machine} ----\n{}{logs}", boot.unwrap_or_default());
        }
    }
}
