//! What our ServiceAccounts asked of the API server, against what `deploy/` grants them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use lab::audit::Request;

use crate::site::{NAMESPACE, Site, items, text};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

pub async fn no_request_was_forbidden(site: &Site) -> Result<()> {
    let mut by_account = BTreeMap::<String, Vec<Request>>::new();
    for request in site.cluster().audit()? {
        if let Some(account) = account(&request) {
            by_account.entry(account.to_owned()).or_default().push(request);
        }
    }
    ensure!(by_account.len() == 3, "not an account for each pod: {:?}", by_account.keys());
    for (account, requests) in &by_account {
        // For whoever trims the roles. Some verbs are for platforms and events that are not met here.
        let used = requests.iter().flat_map(needs).collect();
        let unused = Vec::from_iter(granted(site, account).await?.difference(&used).cloned());
        println!("    {account} did not use: {}", unused.join(", "));
    }
    none_was_forbidden(&site.cluster().audit()?)
}

/// Of the requests of our ServiceAccounts.
pub fn none_was_forbidden(requests: &[Request]) -> Result<()> {
    let forbidden = requests.iter().filter(|it| it.code == 403 && account(it).is_some());
    let forbidden: BTreeSet<_> =
        forbidden.map(|it| (&it.user, needs(it), &it.namespace, &it.name)).collect();
    ensure!(forbidden.is_empty(), "these were forbidden: {forbidden:#?}");
    Ok(())
}

fn account(request: &Request) -> Option<&str> {
    request.user.strip_prefix(&format!("system:serviceaccount:{NAMESPACE}:"))
}

/// As `RESOURCE VERB`.
fn needs(request: &Request) -> Vec<String> {
    let resource = format!("{}/{}", request.resource, request.subresource);
    // An apply that makes the object needs both verbs.
    let also = (request.code == 201 && request.verb != "create").then_some("create");
    let verbs = [&*request.verb].into_iter().chain(also);
    verbs.map(|verb| format!("{} {verb}", resource.trim_end_matches('/'))).collect()
}

async fn granted(site: &Site, account: &str) -> Result<BTreeSet<String>> {
    let mut bindings = site.list(&format!("{RBAC}/clusterrolebindings"), "").await?;
    bindings.extend(site.list(&format!("{RBAC}/rolebindings"), "").await?);
    bindings.retain(|binding| {
        items(&binding["subjects"])
            .iter()
            .any(|it| it["name"] == account && it["namespace"] == NAMESPACE)
    });
    let mut granted = BTreeSet::new();
    for binding in bindings {
        let roles = match text(&binding["roleRef"]["kind"]) {
            "Role" => {
                format!("{RBAC}/namespaces/{}/roles", text(&binding["metadata"]["namespace"]))
            }
            _ => format!("{RBAC}/clusterroles"),
        };
        for rule in items(&site.get(&roles, text(&binding["roleRef"]["name"])).await?["rules"]) {
            for resource in items(&rule["resources"]) {
                let verbs = items(&rule["verbs"]).iter();
                granted.extend(verbs.map(|verb| format!("{} {}", text(resource), text(verb))));
            }
        }
    }
    Ok(granted)
}
