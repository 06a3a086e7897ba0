//! The commands of docs/kubeadm.md, as they stand there, with a cloud-init guest.
//!
//! Every `sh` block is run, but for the first, whose variables get this site's values. The blocks
//! that need the internet are marked `bash`.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use fake_libvirt::{NETWORK, ROUTER};
use lab::Process;
use nodes::BUSYBOX_IMAGE;
use vms::{Format, Site};

use crate::{joined_node, nothing_is_left, on_a_site};

#[tokio::test]
#[ignore = "slow: boots a virtual machine"]
async fn the_guide_leads_to_a_node_that_runs_a_pod_and_back() -> Result<()> {
    on_a_site(Format::CloudInit, async |site| {
        let mut guide = Guide::open(site)?;
        guide.follow(site, "The image").await?;
        let output = guide.follow(site, "The cluster").await?;
        ensure!(output.contains(&format!("https://{ROUTER}:6443")), "{output}");
        for heading in ["Install Millwright", "The JoinConfig", "The MachineSet", "Watch it join"] {
            guide.follow(site, heading).await?;
        }
        // No waiting here: the page's own commands must have done that.
        site.kubectl("wait nodes --all --for=condition=Ready --timeout=0").await?;
        let node = joined_node(site).await?;
        let output = guide.follow(site, "Run a pod").await?;
        ensure!(output.lines().any(|line| line == "Hello from a Machine"), "{output}");
        guide.follow(site, "When a Machine does not join").await?;
        guide.follow(site, "Scale down").await?;
        nothing_is_left(site, &node).await?;
        let unread = Vec::from_iter(guide.sections.iter().map(|(heading, _)| heading));
        ensure!(unread.is_empty(), "the test does not run the commands under {unread:?}");
        Ok(())
    })
    .await
}

struct Guide {
    settings: String,
    /// The heading and commands of each section that has some, and has not been followed yet.
    sections: Vec<(String, String)>,
    /// Kept for the programs that they leave in the background.
    shells: Vec<Process>,
}

impl Guide {
    fn open(site: &Site) -> Result<Self> {
        let page = fs::read_to_string(lab::repo_root().join("docs/kubeadm.md"))?;
        // The guests' BusyBox image has no links for its commands.
        let page = page.replace("--command -- ", "--command -- /busybox ");
        let sections = page.split("\n## ").map(|section| {
            let blocks = section.split("```").filter_map(|block| block.strip_prefix("sh\n"));
            (section.lines().next().unwrap_or_default().to_owned(), String::from_iter(blocks))
        });
        let mut sections = Vec::from_iter(sections.filter(|(_, commands)| !commands.is_empty()));
        let (_, mut settings) = sections.remove(0);
        for (name, value) in [
            ("uri", site.host.uri()),
            ("network", NETWORK.into()),
            ("image", site.image.display().to_string()),
            ("memory", "1024".into()),
            ("cpus", "1".into()),
            ("busybox", BUSYBOX_IMAGE.into()),
        ] {
            let is_set = settings.lines().any(|line| line.starts_with(&format!("{name}=")));
            ensure!(is_set, "the guide's first block does not set {name}");
            settings += &format!("{name}='{value}'\n");
        }
        // The reader is at the top of a checkout.
        for folder in ["deploy", "examples"] {
            symlink(lab::repo_root().join(folder), site.plane.dir().join(folder))?;
        }
        Ok(Self { settings, sections, shells: Vec::new() })
    }

    /// Runs the commands under one heading as one script, and gives what they print.
    async fn follow(&mut self, site: &mut Site, heading: &str) -> Result<String> {
        let index = self.sections.iter().position(|(found, _)| found == heading);
        let (_, commands) = self.sections.remove(index.with_context(|| format!("no {heading}"))?);
        let programs = lab::binary("machine-controller")?.with_file_name("");
        let system = ["/usr/bin", "/bin"].map(PathBuf::from);
        let path = [site.plane.tools().into(), site.wrappers(), programs].into_iter().chain(system);
        let mut shell = site.plane.command("bash");
        shell.args(["-euvo", "pipefail", "-c", &format!("{}{commands}", self.settings)]);
        shell.env("PATH", env::join_paths(path)?).env("KUBECONFIG", site.plane.kubeconfig());
        let log = site.plane.dir().join(format!("{heading}.log"));
        let mut shell = Process::from_command(shell, log)?;
        let status = site.until(heading, async |_| shell.exited().context("it still runs")).await?;
        let output = shell.log();
        println!("## {heading}\n{output}");
        ensure!(status.success(), "the commands under \"{heading}\" ended with {status}");
        self.shells.push(shell);
        Ok(output)
    }
}
