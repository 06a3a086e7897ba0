//! What the controller would take from the cluster, taken from files: Secrets, documents, the cluster ID.

use std::{collections::BTreeMap, fs::File, io::Read, path::PathBuf, str::FromStr};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{Unreadable, machine_template};
use crate::{ClusterId, SecretBytes, documents, spec, text};

const CLUSTER_LABEL: &str = "machine.openshift.io/cluster-api-cluster";

/// A ConfigMap holds no more.
const MAX_DOCUMENT_BYTES: usize = 1024 * 1024;

/// Each Secret's data, by the Secret's name.
pub type Secrets = BTreeMap<String, BTreeMap<String, SecretBytes>>;

fn given(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

/// The object's namespace, or else the Machine API's usual one.
pub fn namespace(object: &Value) -> &str {
    given(&object["metadata"]["namespace"]).unwrap_or("openshift-machine-api")
}

/// The cluster label of a Machine, or of a set's template, or else of the set.
pub fn cluster_id(object: &Value) -> Option<ClusterId> {
    let (_, machine) = machine_template(object)?;
    let labels = [machine, object].map(|it| given(&it["metadata"]["labels"][CLUSTER_LABEL]));
    labels.into_iter().flatten().next().map(ClusterId::new)
}

/// A map of strings. Its errors never quote a value, which may be a Secret's.
pub fn strings(map: &Value, path: &str) -> Result<BTreeMap<String, String>, Unreadable> {
    let entry = |(key, value): (&String, &Value)| match value {
        Value::Null => Ok((key.clone(), String::new())),
        Value::String(text) => Ok((key.clone(), text.clone())),
        _ => Err(Unreadable(format!("{path}.{key}: expected a string; put it in quotes"))),
    };
    match map {
        Value::Null => Ok(BTreeMap::new()),
        Value::Object(entries) => entries.iter().map(entry).collect(),
        _ => Err(Unreadable(format!("{path}: expected keys with values"))),
    }
}

/// The Secrets among `objects`. Of two with one name, that in `namespace` counts, or else the later.
pub fn secrets<'a>(
    objects: impl IntoIterator<Item = &'a Value>,
    namespace: &str,
) -> Result<Secrets, Unreadable> {
    let mut objects: Vec<&Value> = objects.into_iter().filter(|o| o["kind"] == "Secret").collect();
    objects.sort_by_key(|o| given(&o["metadata"]["namespace"]).is_none_or(|own| own == namespace));
    let secret = |object: &Value| {
        let name = given(&object["metadata"]["name"])
            .ok_or_else(|| Unreadable("a Secret has no metadata.name".into()))?;
        let data =
            secret_data(object).map_err(|why| Unreadable(format!("Secret {name}: {why}")))?;
        Ok((name.into(), data))
    };
    objects.into_iter().map(secret).collect()
}

/// As the API server has it: line breaks in base64 do not count, and `stringData` wins.
fn secret_data(secret: &Value) -> Result<BTreeMap<String, SecretBytes>, Unreadable> {
    let mut data = BTreeMap::new();
    for (key, encoded) in strings(&secret["data"], "data")? {
        let bytes = BASE64_STANDARD.decode(encoded.replace(['\r', '\n'], "")).map_err(|_| {
            Unreadable(format!("data.{key}: is not base64; plain text belongs under stringData"))
        })?;
        data.insert(key, SecretBytes::new(bytes));
    }
    let plain = strings(&secret["stringData"], "stringData")?;
    data.extend(plain.into_iter().map(|(key, text)| (key, SecretBytes::new(text))));
    Ok(data)
}

/// The context document that stands for OpenShift's Infrastructure.
pub fn infrastructure(object: &Value) -> Result<String, Unreadable> {
    if object.to_string().len() > MAX_DOCUMENT_BYTES {
        return Err(Unreadable("has an Infrastructure that is larger than 1 MiB".into()));
    }
    let mut parts = json!({"spec": object["spec"], "status": object["status"]});
    spec::drop_nulls(&mut parts);
    if parts == json!({}) {
        return Err(Unreadable("has neither spec nor status".into()));
    }
    Ok(parts.to_string())
}

/// A context document, as `NAME=FILE` names it on a command line.
#[derive(Clone, Debug)]
pub struct DocumentFile {
    /// The document's name.
    pub name: String,
    path: PathBuf,
}

impl FromStr for DocumentFile {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts =
            text.split_once('=').filter(|(name, path)| !name.is_empty() && !path.is_empty());
        let (name, path) = parts.ok_or("expected NAME=FILE")?;
        Ok(Self { name: name.into(), path: path.into() })
    }
}

impl DocumentFile {
    /// The document's text. An error names the file.
    pub fn read(&self) -> Result<String, Unreadable> {
        self.text().map_err(|why| Unreadable(format!("{}: {why}", self.path.display())))
    }

    fn text(&self) -> Result<String, Box<dyn std::error::Error>> {
        // Providers want JSON, and `kubectl get infrastructure cluster -o yaml` is what people have.
        if self.name == documents::INFRASTRUCTURE {
            return match &super::read(&self.path)?[..] {
                [object] => Ok(infrastructure(object)?),
                _ => Err("expected one Infrastructure".into()),
            };
        }
        let mut bytes = Vec::new();
        File::open(&self.path)?.take(MAX_DOCUMENT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > MAX_DOCUMENT_BYTES {
            return Err("is larger than 1 MiB".into());
        }
        Ok(text::decode(&bytes)?.into_owned())
    }
}
