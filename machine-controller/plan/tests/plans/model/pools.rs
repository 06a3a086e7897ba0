//! IPAddressClaims, and pools that answer each at once.

use std::sync::Arc;

use actuator_api::{AddressClaim, ClaimedAddress};
use kube::ResourceExt;
use machine_api::ipam::{AddressSpec, Claim};
use machine_plan::machine::Claims;
use serde_json::{Value, json};

use super::{
    api::{Api, patched_metadata},
    table::Object,
};
use crate::patched;

/// The claims that a planner is shown.
#[derive(Default)]
pub struct Pools(pub(super) Vec<Arc<Claim>>);

pub(super) fn owner(claim: &Claim) -> &str {
    claim.owner_references().first().map_or("", |owner| &owner.uid)
}

impl Claims for Pools {
    fn named(&self, _: &str, name: &str) -> Option<Arc<Claim>> {
        self.0.iter().find(|claim| claim.name() == name).cloned()
    }

    fn owned_by(&self, uid: &str) -> Vec<Arc<Claim>> {
        self.0.iter().filter(|claim| owner(claim) == uid).cloned().collect()
    }
}

/// Each IPAddress is named after its address.
pub(super) fn address(name: &str) -> AddressSpec {
    AddressSpec { address: name.into(), prefix: 16, gateway: String::new() }
}

impl Api {
    /// The addresses that are safely the Machine's for these claims.
    pub(super) fn held_for(&self, machine: &str, wanted: &[AddressClaim]) -> Vec<ClaimedAddress> {
        let held = wanted.iter().filter_map(|one| {
            let claim = self.claims.rows.get(&format!("{machine}-claim-{}", one.key))?;
            let is_safe = claim.spec.pool_ref.name == one.pool && !claim.finalizers().is_empty();
            let name = &claim.status.as_ref().filter(|_| is_safe)?.address_ref.name;
            ClaimedAddress::parse(&one.key, name, 16, "").ok()
        });
        held.collect()
    }

    pub(super) fn create_claim(&mut self, claim: &Claim) {
        let mut claim = claim.clone();
        claim.metadata.uid = self.new_uid();
        let serial: u32 = claim.id()["uid-".len()..].parse().expect("a number");
        let name = format!("10.9.{}.{}", serial / 256, serial % 256);
        claim.status = patched(&claim.status, &json!({"addressRef": {"name": name}}));
        self.claims.put(claim);
    }

    pub(super) fn patch_claim(&mut self, old: &Claim, patch: &Value) {
        let claim = Claim { metadata: patched_metadata(&old.metadata, patch), ..old.clone() };
        if claim.metadata.deletion_timestamp.is_some() && claim.finalizers().is_empty() {
            self.claims.remove(claim.name());
        } else if claim != *old {
            self.claims.put(claim);
        }
    }

    /// As the garbage collector does.
    pub(super) fn collect_claims(&mut self) {
        let is_owned = |claim: &Claim| self.machines.all().any(|m| m.uid() == owner(claim));
        self.claims.retain(|claim| !claim.finalizers().is_empty() || is_owned(claim));
    }

    /// Two leaders can leak a claim. A person removes it once a Machine says that it needs the name.
    pub(super) fn remove_claims_in_the_way(&mut self) {
        let is_in_the_way = |claim: &Claim| {
            self.machines.all().any(|machine| {
                let waiting = machine.condition(machine_plan::conditions::WAITING);
                machine.uid() != owner(claim)
                    && waiting.is_some_and(|it| {
                        it.reason == "IPAddressClaimUnusable"
                            && it.message.contains(kit_plan::meta::name(&claim.metadata))
                    })
            })
        };
        self.claims.retain(|claim| !is_in_the_way(claim));
    }
}
