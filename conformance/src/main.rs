//! `actuator-conformance`: the suite, against a provider at the other end of a socket.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Write},
    num::NonZeroUsize,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use actuator_api::{Client, ClusterId, Endpoint, documents, manifest, text};
use actuator_conformance::{Interrupt, Subject, Suite, Timing, cases};
use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

/// Checks that a provider keeps the Actuator protocol. It makes and deletes real instances.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exits 0 on a pass, 1 on a failure, 2 if the input or provider is unusable."
)]
struct Flags {
    /// The provider: unix:///PATH, or https://HOST:PORT with --tls-dir
    #[arg(long, value_name = "URL", required_unless_present = "list")]
    provider: Option<Endpoint>,
    /// A Machine or MachineSet to make instances from; Secrets beside it are read too
    #[arg(long, value_name = "FILE", required_unless_present = "list")]
    machine: Option<PathBuf>,
    /// Manifests of the Secrets that the spec names; may be repeated
    #[arg(long, value_name = "FILE")]
    secrets: Vec<PathBuf>,
    /// The same Secrets with credentials that the cloud refuses [default: nonsense in each value]
    #[arg(long, value_name = "FILE")]
    wrong_secrets: Option<PathBuf>,
    /// Holds ca.crt, and the tls.crt and tls.key to present
    #[arg(long, value_name = "DIR")]
    tls_dir: Option<PathBuf>,
    /// Also write the results here, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// A context document, such as infrastructure, cloud-config or ca-bundle; may be repeated
    #[arg(long, value_name = "NAME=FILE", value_parser = named_file)]
    document: Vec<(String, PathBuf)>,
    /// For the cloud's cluster tag [default: the manifest's cluster label, or "conformance"]
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    cluster_id: Option<String>,
    /// A top-level field of the spec that does not locate the instance, for cases to break
    #[arg(long, value_name = "FIELD")]
    break_field: Option<String>,
    /// Print each case with its rule and needs, and run none
    #[arg(long)]
    list: bool,
    /// Run only the cases whose names contain one of these
    #[arg(long, value_name = "TEXT", value_delimiter = ',')]
    only: Vec<String>,
    /// Skip the cases whose names contain one of these
    #[arg(long, value_name = "TEXT", value_delimiter = ',')]
    skip: Vec<String>,
    /// How many cases to run at once; each has up to two instances
    #[arg(long, value_name = "N", default_value = "1")]
    parallel: NonZeroUsize,
    /// How long to wait for any one thing, such as an instance to run or to go
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    timeout: Duration,
    /// How far ahead each Create's not_after lies; a lost reply is waited out this long
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    not_after: Duration,
}

fn named_file(text: &str) -> Result<(String, PathBuf)> {
    match text.split_once('=') {
        Some((name, path)) if !name.is_empty() && !path.is_empty() => {
            Ok((name.into(), path.into()))
        }
        _ => bail!("expected NAME=FILE"),
    }
}

fn duration(text: &str) -> Result<Duration> {
    let time = text.parse::<jiff::SignedDuration>().ok().and_then(|t| Duration::try_from(t).ok());
    time.filter(|time| !time.is_zero() && time.as_secs() <= 24 * 3600)
        .context("expected a time such as 90s or 10m, above zero and at most 24h")
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(Flags::parse()).await {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::from(2)
        }
    }
}

/// A closed pipe or terminal must not cut the clean-up short, as `println!` would.
fn say(text: impl std::fmt::Display) {
    let _ = writeln!(io::stdout(), "{text}");
}

async fn run(flags: Flags) -> Result<bool> {
    let (Some(provider), Some(machine), false) = (&flags.provider, &flags.machine, flags.list)
    else {
        let is_chosen = |name: &str| flags.only.iter().any(|part| name.contains(part));
        cases().filter(|case| flags.only.is_empty() || is_chosen(case.name)).for_each(say);
        return Ok(true);
    };
    let subject = subject(machine, &flags)?;
    let timing = Timing { wait: flags.timeout, not_after: flags.not_after, ..Timing::default() };
    // The suite's own deadline must come first, for it to know that a call was overdue.
    let client = Client::new(provider, flags.tls_dir.as_deref())?.with_deadline(timing.call * 2);
    // Opened first, so that a bad path costs no run, and no old result outlives this one.
    let junit = flags.junit.as_deref().map(|path| in_file(path, File::create(path))).transpose()?;

    let report = Suite::new(Arc::new(client), subject)
        .only(flags.only)
        .skip(flags.skip)
        .parallel(flags.parallel.get())
        .timing(timing)
        .interrupt(on_signals()?)
        .on_result(|result| say(result))
        .run()
        .await?;
    say(format_args!("\n{}", report.summary()));
    if let Some((path, file)) = flags.junit.as_deref().zip(junit) {
        in_file(path, report.write_junit(BufWriter::new(file)))?;
    }
    Ok(report.passed())
}

fn in_file<T>(path: &Path, result: Result<T, impl Into<anyhow::Error>>) -> Result<T> {
    result.map_err(|error| error.into().context(path.display().to_string()))
}

fn subject(machine: &Path, flags: &Flags) -> Result<Subject> {
    let mut subject = Subject::read(machine)?;
    for path in &flags.secrets {
        subject.secrets.extend(subject.read_secrets(path)?);
    }
    if let Some(path) = &flags.wrong_secrets {
        subject.wrong_secrets = subject.read_secrets(path)?;
    }
    for (name, path) in &flags.document {
        subject.context.documents.insert(name.clone(), in_file(path, document(name, path))?);
    }
    if let Some(id) = &flags.cluster_id {
        subject.context.cluster_id = ClusterId::new(id);
    }
    subject.break_field = flags.break_field.clone();
    Ok(subject)
}

fn document(name: &str, path: &Path) -> Result<String> {
    // Providers want JSON, and `kubectl get infrastructure cluster -o yaml` is what people have.
    if name == documents::INFRASTRUCTURE {
        let objects = manifest::read(path)?;
        let [object] = &objects[..] else { bail!("expected one Infrastructure") };
        let mut parts = serde_json::json!({"spec": object["spec"], "status": object["status"]});
        actuator_api::spec::drop_nulls(&mut parts);
        ensure!(parts != serde_json::json!({}), "has neither spec nor status");
        return Ok(parts.to_string());
    }
    const LIMIT: usize = 1024 * 1024;
    let mut bytes = Vec::new();
    File::open(path)?.take(LIMIT as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= LIMIT, "is larger than 1 MiB");
    Ok(text::decode(&bytes)?.into_owned())
}

/// The first signal ends the cases, and the second the clean-up.
fn on_signals() -> Result<Interrupt> {
    let mut ctrl_c = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let interrupt = Interrupt::default();
    let handle = interrupt.clone();
    tokio::spawn(async move {
        for act in [Interrupt::stop, Interrupt::abandon] {
            tokio::select! {
                _ = ctrl_c.recv() => {}
                _ = terminate.recv() => {}
            }
            act(&handle);
            let _ = writeln!(io::stderr(), "Stopping. A second Ctrl-C gives up the clean-up.");
        }
    });
    Ok(interrupt)
}
