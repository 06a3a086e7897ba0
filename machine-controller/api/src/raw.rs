//! Objects kept as text until they are needed, so that a bad one spoils no list.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

type Fields = BTreeMap<String, Box<RawValue>>;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Fields")]
pub struct Raw {
    pub metadata: ObjectMeta,
    /// The other fields.
    parts: Fields,
}

impl TryFrom<Fields> for Raw {
    type Error = serde_json::Error;

    fn try_from(mut parts: Fields) -> Result<Self, Self::Error> {
        let metadata = parts.remove("metadata");
        let mut metadata: Fields =
            serde_json::from_str(metadata.as_ref().map_or("{}", |m| m.get()))?;
        // It is as deep as the spec, which may be too deep to parse.
        metadata.remove("managedFields");
        Ok(Self { metadata: serde_json::from_str(&serde_json::to_string(&metadata)?)?, parts })
    }
}

impl Raw {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// `namespace/name`.
    pub fn key(&self) -> String {
        format!("{}/{}", self.metadata.namespace.as_deref().unwrap_or_default(), self.name())
    }

    /// One field, such as a ConfigMap's `data`, if it is there and can be read.
    pub fn part<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.parts.get(key)?.get()).ok()
    }

    /// The object, and the field that could not be read, if any. As in the controller, a spec or a
    /// status with such a field is left blank.
    pub fn read<K: Resource + Default + DeserializeOwned>(&self) -> (K, Option<String>) {
        let attempt = |blank: &[&str]| {
            let mut parts: BTreeMap<&str, &str> =
                self.parts.iter().map(|(key, part)| (key.as_str(), part.get())).collect();
            parts.extend(blank.iter().chain(&["metadata"]).map(|key| (*key, "{}")));
            // The older form of a health check is read as today's.
            parts.retain(|key, _| ["metadata", "spec", "status"].contains(key));
            parts.entry("spec").or_insert("{}");
            let fields: Vec<String> =
                parts.iter().map(|(k, part)| format!("{k:?}:{part}")).collect();
            let text = format!("{{{}}}", fields.join(","));
            serde_path_to_error::deserialize::<_, K>(&mut serde_json::Deserializer::from_str(&text))
        };
        let (mut object, why) = match attempt(&[]) {
            Ok(object) => (object, None),
            Err(error) => {
                let cause = error.inner().to_string();
                let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
                let rest = attempt(&["spec"]).or_else(|_| attempt(&["status"]));
                (rest.unwrap_or_default(), Some(format!("{}: {cause}", error.path())))
            }
        };
        *object.meta_mut() = self.metadata.clone();
        (object, why)
    }
}
