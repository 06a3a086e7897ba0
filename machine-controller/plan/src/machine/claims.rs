//! Addresses from pools: claimed before an attempt, and released once no instance can use them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use actuator_api::{AddressClaim, ClaimedAddress};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kit_plan::{meta, names::is_object_name, patch};
use kube::{Resource, ResourceExt};
use machine_api::{
    ipam::{AddressSpec, Claim, ClaimSpec, PoolRef},
    names::CLAIM_FINALIZER,
};
use serde_json::{Value, json};

use super::{Flow, Memory, Planner, Step, Stop};
use crate::Blocked;

const MOST_CLAIMS: usize = 64;

/// The IPAddressClaims of the cluster.
pub trait Claims {
    fn named(&self, namespace: &str, name: &str) -> Option<Arc<Claim>>;
    /// Those whose controller has this UID.
    fn owned_by(&self, uid: &str) -> Vec<Arc<Claim>>;
}

/// Why a provider's list of claims cannot be made.
pub(super) fn why_disallowed(wanted: &[AddressClaim]) -> Option<String> {
    let mut keys = BTreeSet::new();
    if wanted.len() > MOST_CLAIMS {
        return Some(format!(
            "it wants {} pool addresses; the most is {MOST_CLAIMS}",
            wanted.len()
        ));
    }
    let repeated = wanted.iter().find(|claim| !keys.insert(&claim.key))?;
    Some(format!("its provider wants two pool addresses under the key {:?}", repeated.key))
}

fn pool(wanted: &AddressClaim) -> PoolRef {
    let AddressClaim { group, kind, pool, .. } = wanted.clone();
    PoolRef { api_group: group, kind, name: pool }
}

fn is_protected(claim: &Claim) -> bool {
    claim.finalizers().iter().any(|name| name == CLAIM_FINALIZER)
}

fn address_name(claim: &Claim) -> &str {
    claim.status.as_ref().map_or("", |status| &status.address_ref.name)
}

/// Stands for one answer to one claim.
fn answer(claim: &Claim) -> (String, String) {
    (claim.uid().unwrap_or_default(), address_name(claim).into())
}

/// What pools gave, by the claim's UID and the IPAddress's name.
#[derive(Clone, Debug, Default)]
pub(super) struct PoolAddresses(BTreeMap<(String, String), ClaimedAddress>);

impl Memory {
    /// Takes in what [`Step::ReadAddress`] found, or says what is wrong with it.
    pub fn address_read(&mut self, claim: &Claim, found: &AddressSpec) -> Result<(), String> {
        let address = ClaimedAddress::parse("", &found.address, found.prefix, &found.gateway)
            .map_err(|why| format!("in IPAddress {}, {why}", address_name(claim)))?;
        self.pool_addresses.0.insert(answer(claim), address);
        Ok(())
    }
}

impl Planner<'_> {
    /// Passes once every pool has answered. No instance may exist: what an earlier spec claimed, and
    /// this one does not want, is released.
    pub(super) fn claim_addresses(&self, wanted: &[AddressClaim]) -> Flow<Vec<ClaimedAddress>> {
        self.release_claims(wanted)?;
        // All are asked before any is waited for.
        let claims: Vec<_> = wanted.iter().map(|one| self.own_claim(one)).collect::<Flow<_>>()?;
        wanted.iter().zip(claims).map(|(one, claim)| self.address_of(one, claim)).collect()
    }

    /// Takes over the claims that an installer, or a restore, left without an owner. A missing one is
    /// not made again, since the pool would give an address that the instance does not have.
    pub(super) fn adopt_claims(&self, wanted: &[AddressClaim]) -> Flow<()> {
        for claim in wanted.iter().filter_map(|one| self.find_claim(one)) {
            if let Err(step @ Stop::Do(_)) = self.protect(&claim) {
                return Err(step);
            }
        }
        Ok(())
    }

    /// Passes once the Machine holds no claim but those to `keep`.
    pub(super) fn release_claims(&self, keep: &[AddressClaim]) -> Flow<()> {
        for claim in self.seen.claims.owned_by(self.machine.uid()) {
            let is_kept =
                |one| self.claim_name(one) == claim.name_any() && pool(one) == claim.spec.pool_ref;
            // The reply to the deletion shows a finalizer that the cache may have missed.
            if claim.metadata.deletion_timestamp.is_none() {
                if !keep.iter().any(is_kept) {
                    return Err(self.request(Step::DeleteClaim(claim)));
                }
            } else if is_protected(&claim) {
                let others = claim.finalizers().iter().filter(|name| *name != CLAIM_FINALIZER);
                let metadata = json!({"finalizers": others.collect::<Vec<_>>()});
                return Err(self.patch_claim(&claim, metadata));
            }
        }
        Ok(())
    }

    fn claim_name(&self, wanted: &AddressClaim) -> String {
        format!("{}-claim-{}", self.name(), wanted.key)
    }

    fn find_claim(&self, wanted: &AddressClaim) -> Option<Arc<Claim>> {
        self.seen.claims.named(self.namespace(), &self.claim_name(wanted))
    }

    fn own_claim(&self, wanted: &AddressClaim) -> Flow<Arc<Claim>> {
        let Some(claim) = self.find_claim(wanted) else {
            // The finalizer comes in a second write. If this reply is lost and the Machine goes, the
            // garbage collector can then remove a claim that we never saw.
            let metadata = ObjectMeta {
                name: Some(self.claim_name(wanted)),
                namespace: self.machine.metadata.namespace.clone(),
                owner_references: Some(Vec::from_iter(self.machine.controller_owner_ref(&()))),
                ..ObjectMeta::default()
            };
            let claim =
                Claim { metadata, spec: ClaimSpec { pool_ref: pool(wanted) }, status: None };
            return Err(self.request(Step::CreateClaim(Box::new(claim))));
        };
        let why = match meta::controller(&claim.metadata) {
            _ if claim.metadata.deletion_timestamp.is_some() => {
                format!("is being deleted, and waits for {}", claim.finalizers().join(", "))
            }
            Some(other) if other.uid != self.machine.uid() => format!(
                "belongs to another {} {}; delete it once nothing uses its address",
                other.kind, other.name
            ),
            _ if claim.spec.pool_ref != pool(wanted) => {
                let PoolRef { api_group, kind, name } = &claim.spec.pool_ref;
                format!(
                    "is to another pool, {kind}.{api_group} {name}; delete it, or name that pool"
                )
            }
            _ => return self.protect(&claim).map(|()| claim),
        };
        Err(Blocked::ClaimUnusable { claim: claim.name_any(), why }.into())
    }

    /// Gives a claim its owner and finalizer, unless it is another's or on its way out.
    fn protect(&self, claim: &Arc<Claim>) -> Flow<()> {
        let mut metadata = json!({});
        match meta::controller(&claim.metadata) {
            _ if claim.metadata.deletion_timestamp.is_some() => return Ok(()),
            Some(owner) if owner.uid != self.machine.uid() || is_protected(claim) => return Ok(()),
            Some(_) => {}
            None => {
                let own = self.machine.controller_owner_ref(&());
                let others =
                    claim.owner_references().iter().filter(|o| o.uid != self.machine.uid());
                metadata["ownerReferences"] = json!(others.chain(&own).collect::<Vec<_>>());
            }
        }
        if !is_protected(claim) {
            metadata["finalizers"] =
                json!([claim.finalizers(), &[CLAIM_FINALIZER.into()]].concat());
        }
        Err(self.patch_claim(claim, metadata))
    }

    fn patch_claim(&self, claim: &Arc<Claim>, metadata: Value) -> Stop {
        let patch = patch::conditional(json!({"metadata": metadata}), &claim.metadata);
        self.request(Step::PatchClaim { claim: claim.clone(), patch })
    }

    fn address_of(&self, wanted: &AddressClaim, claim: Arc<Claim>) -> Flow<ClaimedAddress> {
        let name = address_name(&claim).to_owned();
        if name.is_empty() {
            let ready = claim.status.as_ref().and_then(|status| status.conditions.get("Ready"));
            let said = ready.filter(|ready| !ready.is_true()).map(|ready| {
                [ready.reason.as_str(), ready.message.as_str()].join(" ").trim().to_owned()
            });
            let pool = format!("{} {}", wanted.kind, wanted.pool);
            return Err(Blocked::Address { claim: claim.name_any(), pool, said }.into());
        }
        if !is_object_name(&name) {
            let why = format!("names the IPAddress {name:?}, which cannot be a name");
            return Err(Blocked::ClaimUnusable { claim: claim.name_any(), why }.into());
        }
        match self.memory.pool_addresses.0.get(&answer(&claim)) {
            Some(address) => Ok(ClaimedAddress { key: wanted.key.clone(), ..address.clone() }),
            None => Err(self.request(Step::ReadAddress { claim, name })),
        }
    }
}
