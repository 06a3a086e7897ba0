//! What says whose a resource is. These stay in the cloud, so their forms must not change.
//!
//! | Resource | Made with | Later also |
//! |---|---|---|
//! | Server | The tags `millwright-uid=UID` and `millwright-cluster=ID` | |
//! | Port | The description `millwright-uid=UID`, since Neutron may take no tags yet | Both tags, and `millwright-port=ID` |
//! | Floating IP | That description | |
//! | Volume | The metadata `millwright-uid: UID` | |

use std::collections::BTreeSet;

use actuator_api::Call;

use crate::{
    resources::{Port, Server},
    spec::{OpenStackSpec, Tag},
};

pub const UID_KEY: &str = "millwright-uid";
const UID: &str = "millwright-uid=";
const CLUSTER: &str = "millwright-cluster=";
/// Names the port that bears it, and so is wrong on a copy. The last release did not set it.
const PORT: &str = "millwright-port=";
/// On all that OpenShift's provider makes, beside `NAMESPACE-CLUSTER`.
const OPENSHIFT_PROVIDER: &str = "cluster-api-provider-openstack";
/// On what OpenShift's installer makes, the control plane included.
const INSTALLER: &str = "openshiftClusterID";
const LONGEST_TAG: usize = 60;
/// On one resource of Neutron.
const MOST_TAGS: usize = 50;

pub fn is_nova_tag(tag: &str) -> bool {
    (1..=LONGEST_TAG).contains(&tag.chars().count()) && !tag.contains([',', '/'])
}

pub fn is_reserved(tag: &str) -> bool {
    [UID, CLUSTER, PORT].iter().any(|start| tag.starts_with(start))
}

pub fn of_uid(uid: &str) -> String {
    format!("{UID}{uid}")
}

pub fn uid_in(tags: &[String]) -> Option<&str> {
    tags.iter().find_map(|tag| tag.strip_prefix(UID))
}

pub fn uid_of_port(port: &Port) -> Option<&str> {
    uid_in(&port.tags).or_else(|| port.description.strip_prefix(UID))
}

/// `tags` and the mark that names the port, if there is room for that.
pub fn for_port(tags: &[String], id: &str) -> Vec<String> {
    let own = (tags.len() < MOST_TAGS).then(|| format!("{PORT}{id}"));
    tags.iter().cloned().chain(own).collect()
}

pub fn is_copied_port(port: &Port) -> bool {
    port.tags.iter().filter_map(|tag| tag.strip_prefix(PORT)).any(|id| id != port.id)
}

/// An ID that does not fit in a tag gives way to its FNV-1a hash.
fn of_cluster(id: &str) -> String {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hashed = || format!("{CLUSTER}{:016x}", id.bytes().fold(0xcbf2_9ce4_8422_2325, step));
    Some(format!("{CLUSTER}{id}")).filter(|tag| is_nova_tag(tag)).unwrap_or_else(hashed)
}

/// `tags`, with the Machine's marks in place of any others.
pub fn marked<'a>(
    call: &Call<OpenStackSpec>,
    tags: impl IntoIterator<Item = &'a String>,
) -> Vec<String> {
    let mut all: BTreeSet<_> = tags.into_iter().filter(|tag| !is_reserved(tag)).cloned().collect();
    all.extend([of_uid(&call.machine.uid), of_cluster(call.cluster_id().as_str())]);
    all.into_iter().collect()
}

/// The tags of a new resource. OpenShift's are among them, so that its provider can take the
/// Machine back.
pub fn for_new(call: &Call<OpenStackSpec>, own: &[Tag]) -> Vec<String> {
    let theirs =
        [OPENSHIFT_PROVIDER.into(), format!("{}-{}", call.machine.namespace, call.cluster_id())];
    let theirs = theirs.iter().filter(|tag| is_nova_tag(tag));
    marked(call, call.spec.tags.iter().chain(own).map(|tag| &tag.0).chain(theirs))
}

/// The cluster whose resources are wanted.
#[derive(Clone, Copy)]
pub struct Cluster<'a> {
    pub id: &'a str,
    pub namespace: &'a str,
}

impl Cluster<'_> {
    fn is_openshifts_name(self, text: &str) -> bool {
        let namespace = text.strip_suffix(self.id).and_then(|rest| rest.strip_suffix('-'));
        text != OPENSHIFT_PROVIDER && namespace == Some(self.namespace)
    }

    /// Our own tag has the last word. Without it, anyone's mark counts.
    fn has(self, tags: &[String], is_marked_otherwise: bool) -> bool {
        if tags.iter().any(|tag| tag.starts_with(CLUSTER)) {
            return tags.contains(&of_cluster(self.id));
        }
        is_marked_otherwise
            || tags.contains(&format!("{INSTALLER}={}", self.id))
            || tags.iter().any(|tag| self.is_openshifts_name(tag))
    }

    pub fn has_server(self, server: &Server) -> bool {
        self.has(&server.tags, server.metadata.get(INSTALLER).is_some_and(|id| id == self.id))
    }

    pub fn has_port(self, port: &Port) -> bool {
        let named =
            port.description.strip_prefix(&format!("Created by {OPENSHIFT_PROVIDER} cluster "));
        self.has(&port.tags, named.is_some_and(|name| self.is_openshifts_name(name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_the_clusters_by_our_tag_or_else_by_anyones() {
        for (tags, expected) in [
            (&["millwright-cluster=prod"][..], true),
            (&["ns-prod"], true),
            (&["openshiftClusterID=prod"], true),
            (&["millwright-cluster=other", "openshiftClusterID=prod", "ns-prod"], false),
            (&[OPENSHIFT_PROVIDER, "ns-eu-prod"], false),
            (&[], false),
        ] {
            let tags = tags.iter().map(ToString::to_string).collect();
            let server = Server { tags, ..Server::default() };
            let cluster = Cluster { id: "prod", namespace: "ns" };
            assert_eq!(cluster.has_server(&server), expected, "{:?}", server.tags);
        }
    }

    #[test]
    fn a_long_cluster_id_still_makes_a_tag_of_its_own() {
        let [a, b] = ["a", "b"].map(|end| of_cluster(&format!("{}{end}", "x".repeat(62))));
        assert!(is_nova_tag(&a) && a != b);
    }

    #[test]
    fn stored_marks_are_read() {
        for tags in stored::samples::<Vec<String>>("openstack tags of port p") {
            let port = |id: &str| Port { id: id.into(), tags: tags.clone(), ..Port::default() };
            assert!(!is_copied_port(&port("p")) && is_copied_port(&port("copy")));
        }
        for sample in stored::samples::<serde_json::Value>("openstack marks") {
            let server = Server { tags: stored::read(&sample["tags"]), ..Server::default() };
            let cluster = Cluster { id: sample["cluster"].as_str().unwrap(), namespace: "ns" };
            assert!(cluster.has_server(&server));
            let port =
                Port { description: stored::read(&sample["description"]), ..Port::default() };
            assert_eq!([uid_in(&server.tags), uid_of_port(&port)], [Some("u"); 2]);
            assert_eq!(sample["metadata"][UID_KEY], "u");
        }
    }
}
