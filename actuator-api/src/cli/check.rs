//! `check FILE…`: the call `Check` for each Machine or set, with files in place of a cluster.

use std::{
    collections::BTreeMap,
    fmt::Display,
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::Value;

use super::{Failure, validate};
use crate::{
    Actuator, CheckReport, ClusterId, Context, Finding, Hosted, OptionalCall, Provider, Scope,
    Secret, SecretPurpose, Verdict, deadline, documents,
    manifest::{self, DocumentFile},
    spec,
};

/// For each Machine or set.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(super) struct Inputs {
    /// The Machines or sets, the Secrets that they name, and any Infrastructure; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A context document, such as cloud-config or ca-bundle; may be repeated
    #[arg(long, value_name = "NAME=FILE")]
    document: Vec<DocumentFile>,
    /// For a Machine with no cluster label [default: the Infrastructure's name]
    #[arg(long, value_name = "ID")]
    cluster_id: Option<String>,
}

/// What the files say of the cluster.
struct Cluster<'a> {
    objects: Vec<Value>,
    /// The file that each object is from.
    origins: Vec<&'a Path>,
    /// For each name, where the Secrets of that name are among the objects.
    secrets: BTreeMap<String, Vec<usize>>,
    id: Option<ClusterId>,
    documents: BTreeMap<String, String>,
}

impl<'a> Cluster<'a> {
    fn read(inputs: &'a Inputs) -> Result<Self, Failure> {
        let mut objects = Vec::new();
        let mut origins = Vec::new();
        let mut documents = BTreeMap::new();
        let mut allowance = manifest::Allowance::default();
        for path in &inputs.files {
            let in_file = |why| format!("{}: {why}", path.display());
            let found = manifest::read_within(path, &mut allowance).map_err(in_file)?;
            manifest::secrets(&found, "").map_err(in_file)?;
            for object in found.iter().filter(|object| object["kind"] == "Infrastructure") {
                let text = manifest::infrastructure(object).map_err(in_file)?;
                documents.insert(documents::INFRASTRUCTURE.to_owned(), text);
            }
            objects.extend(found);
            origins.resize(objects.len(), path.as_path());
        }
        for file in &inputs.document {
            documents.insert(file.name.clone(), file.read()?);
        }
        if !objects.iter().any(|object| manifest::machine_template(object).is_some()) {
            return Err(format!("the input {}", validate::no_machine(&objects)).into());
        }
        let infrastructure = documents.get(documents::INFRASTRUCTURE);
        // Passing over its endpoints would send the credentials to another host.
        if infrastructure.is_none() && objects.iter().any(|object| object["kind"] == "Cluster") {
            return Err("a Cluster is not read here; give its settings as an Infrastructure's \
                        status.platformStatus, or run `kubectl machine doctor`"
                .into());
        }
        let infrastructure =
            infrastructure.and_then(|json| serde_json::from_str::<Value>(json).ok());
        let name =
            infrastructure.as_ref().and_then(|it| it["status"]["infrastructureName"].as_str());
        let id = inputs.cluster_id.as_deref().or(name).filter(|id| !id.is_empty());
        let mut secrets = BTreeMap::<_, Vec<_>>::new();
        for (place, secret) in objects.iter().enumerate().filter(|(_, it)| it["kind"] == "Secret") {
            let name = secret["metadata"]["name"].as_str().unwrap_or_default();
            secrets.entry(name.to_owned()).or_default().push(place);
        }
        Ok(Self { objects, origins, secrets, id: id.map(ClusterId::new), documents })
    }

    /// What the controller would send about `object`, or why it would send nothing.
    fn scope<P: Provider>(&self, object: &Value, machine: &Value) -> Result<Scope, String> {
        let value = &machine["spec"]["providerSpec"]["value"];
        if value.is_null() {
            return Err("spec.providerSpec.value is missing".into());
        }
        let spec_json = value.to_string();
        if let Some(why) = validate::foreign_kind::<P::Spec>(&spec_json) {
            return Err(why);
        }
        let cluster_id = manifest::cluster_id(object).or_else(|| self.id.clone());
        let cluster_id = cluster_id.ok_or("it has no cluster label; give --cluster-id")?;
        let mut documents = self.documents.clone();
        documents.retain(|name, _| P::DOCUMENTS.contains(&name.as_str()));
        let context = Context { cluster_id, documents };

        let namespace = manifest::namespace(object);
        let mut secrets = Vec::new();
        for named in spec::validate::<P::Spec>(&spec_json, &context).secrets {
            if let Some(why) = named.outside(namespace) {
                return Err(why);
            }
            let name = named.name;
            let namesakes = self.secrets.get(&name).into_iter().flatten();
            let given = manifest::secrets(namesakes.map(|place| &self.objects[*place]), namespace);
            match given.map_err(|why| why.to_string())?.remove(&name) {
                Some(data) => secrets.push(Secret { name, purpose: named.purpose, data }),
                None if named.optional || named.purpose == SecretPurpose::UserData => {}
                None => {
                    return Err(format!("Secret {name} is in none of the files; add its manifest"));
                }
            }
        }
        Ok(Scope { spec_json, secrets, context, namespace: namespace.into() })
    }
}

/// Reports on each Machine or set, and says whether all can launch.
pub(super) async fn files<P: Provider>(
    inputs: &Inputs,
    starting: impl Future<Output = Result<P, impl Display>>,
    out: &mut impl Write,
) -> Result<bool, Failure> {
    if !P::OPTIONAL_CALLS.contains(&OptionalCall::Check) {
        return Err("this provider does not answer Check; `validate` checks a file offline".into());
    }
    let cluster = Cluster::read(inputs)?;
    let provider = Hosted(starting.await.map_err(|error| format!("{error:#}"))?);
    let outcome = check_each(&provider, &cluster, out).await;
    provider.0.shut_down().await;
    outcome
}

async fn check_each<P: Provider>(
    provider: &Hosted<P>,
    cluster: &Cluster<'_>,
    out: &mut impl Write,
) -> Result<bool, Failure> {
    let mut can_all_launch = true;
    for (object, file) in cluster.objects.iter().zip(&cluster.origins) {
        let Some((_, machine)) = manifest::machine_template(object) else { continue };
        let report = match cluster.scope::<P>(object, machine) {
            Ok(scope) => deadline::for_reply_within(PATIENCE, provider.check(scope)).await,
            Err(message) => {
                let finding = Finding { path: String::new(), message, verdict: Verdict::Failed };
                CheckReport { findings: vec![finding], error: None }
            }
        };
        let subject = format!("{}: {}", file.display(), validate::subject(object));
        let mut findings: Vec<&Finding> = report.findings.iter().collect();
        findings.sort_by_key(|finding| finding.verdict);
        for finding in findings {
            writeln!(out, "{subject}: {}: {finding}", finding.verdict)?;
        }
        let conclusion = match report.can_launch() {
            Some(true) => "can launch, as far as was checked",
            Some(false) => "cannot launch",
            None => "the check could not tell",
        };
        writeln!(out, "{subject}: {conclusion}")?;
        can_all_launch &= report.can_launch() == Some(true);
    }
    Ok(can_all_launch)
}
