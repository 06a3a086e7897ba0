//! One Machine's user data, and all that it is made from.

use std::collections::HashSet;

use actuator_api::{Secret, SecretBytes, SecretPurpose, UserData};
use k8s_openapi::api::core::v1::Taint;
use kit_plan::{
    Why,
    names::{is_key, is_label_value},
};
use machine_api::join::{Format, Kubeadm};
use serde::{Deserialize, Serialize};

use super::{
    Usable,
    config::{invalid_spec, unusable_user_data},
    destination::Destination,
    kubeadm, template,
    token::Token,
    user_data::{self, OwnPart, Start},
};
use crate::Digest;

const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

/// What user data is made from, but for what is secret. An attempt stores its own copy, since clouds
/// compare the creates of one attempt, and the JoinConfig may be edited between two of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recipe {
    pub(super) format: Format,
    pub(super) destination: Destination,
    pub(super) method: Method,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) taints: Vec<Taint>,
    /// Stands for the key and the user's Secret.
    pub(super) secrets: Digest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Method {
    Kubeadm(Kubeadm),
    Template(String),
}

impl Recipe {
    pub(crate) fn digest(&self) -> Digest {
        Digest::of([serde_json::to_vec(self).unwrap_or_default()])
    }

    /// The user data of the Node `node`. `config` is the name of the JoinConfig, and so of the Secret.
    pub(super) fn user_data(
        &self,
        config: &str,
        own_part: &OwnPart,
        node: &str,
        token: &Token,
    ) -> Result<String, Why> {
        let (join, start) = match &self.method {
            Method::Kubeadm(settings) => {
                (kubeadm::user_data(self, settings, node, token), Start::ThroughUnit)
            }
            Method::Template(text) => {
                let filled = template::user_data(self, text, node, token);
                (filled.map_err(|why| invalid_spec("template", why))?, Start::AtOnce)
            }
        };
        user_data::combine(self.format, own_part, join, start)
            .map_err(|why| unusable_user_data(config, why))
    }
}

impl Usable {
    /// The recipe for a Machine with these taints, or why no kubelet could register with them.
    pub(crate) fn recipe_with(&self, taints: &[Taint]) -> Result<Recipe, String> {
        let mut kept = Vec::new();
        let mut seen = HashSet::new();
        for (index, taint) in taints.iter().enumerate() {
            let refuse = |why| Err(format!("spec.taints[{index}].{why}"));
            if !is_key(&taint.key) {
                return refuse("key: is not a valid taint key");
            } else if !taint.value.as_deref().is_none_or(is_label_value) {
                return refuse("value: is not a valid taint value");
            } else if !EFFECTS.contains(&taint.effect.as_str()) {
                return refuse("effect: must be NoSchedule, PreferNoSchedule or NoExecute");
            }
            // The API server refuses a Node that has the same key and effect twice.
            if seen.insert((&taint.key, &taint.effect)) {
                kept.push(Taint { time_added: None, ..taint.clone() });
            }
        }
        Ok(Recipe { taints: kept, ..self.recipe.clone() })
    }

    /// Whether the recipe was made for this very Secret and key.
    pub(crate) fn fits(&self, recipe: &Recipe) -> bool {
        recipe.secrets == self.recipe.secrets
    }

    /// What the provider gets in place of the Secret `config`.
    pub(crate) fn secret(
        &self,
        config: &str,
        recipe: &Recipe,
        node: &str,
        token: &Token,
    ) -> Result<Secret, Why> {
        let user_data = recipe.user_data(config, &self.own_part, node, token)?;
        let mut data = self.own_part.other_keys.clone();
        data.insert(UserData::KEY.into(), SecretBytes::new(user_data));
        // As a value of its own, the token is also blanked out of any error that quotes it.
        data.insert(Secret::JOIN_TOKEN.into(), SecretBytes::new(token.expose()));
        Ok(Secret { name: config.into(), purpose: SecretPurpose::UserData, data })
    }
}
