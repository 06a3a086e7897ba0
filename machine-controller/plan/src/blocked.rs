//! Every reason for a Machine to wait, in words that say what would free it.

use std::{fmt, time::Duration};

use actuator_api::{Error, ErrorKind};
use jiff::Timestamp;
use kit_plan::{Event, drain::Obstacle, text::some_of};
use machine_api::{Hook, fence, names};

use crate::{
    join::Signer,
    machine::{OWNER_GONE, Request, Verb},
    quorum,
};

/// What a Machine waits for.
#[derive(Clone, Debug, PartialEq)]
pub enum Blocked {
    NoProviderSpec,
    NoClusterId,
    UnreadableRecord(String),
    NoProvider {
        kind: Option<String>,
        served: Vec<String>,
    },
    TwoProviders {
        kind: String,
        urls: [String; 2],
    },
    ProviderDown {
        url: String,
        cause: String,
    },
    SecretMissing {
        name: String,
    },
    /// The JoinConfig, or what it draws on, has just changed.
    JoinConfigUnchecked {
        name: String,
    },
    JoinConfigUnusable {
        name: String,
        why: String,
    },
    /// No kubelet could register the Node that this Machine asks for.
    CannotJoin(String),
    /// A pool has yet to answer a claim.
    Address {
        claim: String,
        pool: String,
        /// The pool's own explanation.
        said: Option<String>,
    },
    ClaimUnusable {
        claim: String,
        why: String,
    },
    /// The account's other calls come first.
    Queued,
    /// The account's calls are paused because of this refusal.
    AccountPaused(Error),
    Calling(Verb),
    CallFailed(Verb, Error),
    /// The cloud may still show an instance that it does not show yet.
    Unseen {
        until: Timestamp,
    },
    /// A copy of its create may still reach the cloud.
    LateCreate {
        until: Timestamp,
    },
    /// The cloud is at work on the instance.
    Instance {
        state: String,
        waiting_for: Option<String>,
    },
    InstanceStopped,
    InstanceFailed(Error),
    AbsentButReady {
        node: String,
    },
    /// The same, for a Machine that is being deleted.
    AbsentButAlive {
        node: String,
    },
    /// It is a copy of this Machine.
    InstanceTaken {
        machine: String,
    },
    /// It was restored with an owner of this kind and name, whose UID is not known to exist.
    OwnerGone {
        owner: String,
    },
    /// With the name of its client certificate request, once that is approved.
    NodeToJoin(Option<String>),
    /// The instance got the user's Secret as it was, with no join in it.
    OlderThanJoinConfig {
        config: String,
    },
    CertificatePending {
        signer: Signer,
        request: String,
        why: String,
    },
    JoinTimedOut {
        config: String,
        since: Timestamp,
    },
    NodeNotReady {
        node: String,
        /// The kubelet's own explanation.
        said: String,
    },
    NodeMissing {
        node: String,
    },
    NodeTaken {
        node: String,
        machine: String,
    },
    NodesShareAddress {
        address: String,
        nodes: Vec<String>,
    },
    /// Fencing is asked for, and cannot be done for this reason.
    CannotFence(String),
    FencePoweringOff {
        waiting_for: Option<String>,
    },
    /// The instance is off, and finalizers keep its Node.
    FenceDeletingNode {
        node: String,
    },
    FencePoweringOn {
        waiting_for: Option<String>,
    },
    FenceAwaitingNode,
    PreDrainHooks(Vec<Hook>),
    ControlPlaneBusy {
        node: String,
    },
    /// Without this Node, `remaining` of `size` would be left.
    ControlPlaneQuorum {
        node: String,
        remaining: usize,
        size: usize,
    },
    /// Pods, each with why its eviction was refused.
    Evictions(Vec<(String, String)>),
    PodsLeaving(Vec<String>),
    PreTerminateHooks(Vec<Hook>),
    Volumes {
        count: usize,
        until: Timestamp,
    },
    ApiRefused(Request, String),
}

/// The reasons that a healthy Machine may pass through. Any other is trouble that its set reports.
const ROUTINE: [&str; 12] = [
    "Queued",
    "CallingProvider",
    "InstanceUnseen",
    "InstanceBusy",
    "JoinConfigUnchecked",
    "NodeNotJoined",
    "CertificatePending",
    "NodeNotReady",
    "FencePoweringOff",
    "FenceDeletingNode",
    "FencePoweringOn",
    "FenceAwaitingNode",
];

impl Blocked {
    /// The reason of the `Waiting` condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NoProviderSpec => "NoProviderSpec",
            Self::NoClusterId => "NoClusterID",
            Self::UnreadableRecord(_) => "UnreadableRecord",
            Self::NoProvider { .. } => "NoProvider",
            Self::TwoProviders { .. } => "TwoProviders",
            Self::ProviderDown { .. } => "ProviderDown",
            Self::SecretMissing { .. } => "SecretMissing",
            Self::JoinConfigUnchecked { .. } => "JoinConfigUnchecked",
            Self::JoinConfigUnusable { .. } => "JoinConfigUnusable",
            Self::CannotJoin(_) => "CannotJoin",
            Self::Address { .. } => "WaitingForIPAddress",
            Self::ClaimUnusable { .. } => "IPAddressClaimUnusable",
            Self::Queued => "Queued",
            Self::Calling(_) => "CallingProvider",
            Self::AccountPaused(error) | Self::CallFailed(_, error) => error.kind.as_str(),
            Self::Unseen { .. } | Self::LateCreate { .. } => "InstanceUnseen",
            Self::Instance { .. } => "InstanceBusy",
            Self::InstanceStopped => "InstanceStopped",
            Self::InstanceFailed(_) => "InstanceFailed",
            Self::AbsentButReady { .. } | Self::AbsentButAlive { .. } => "InstanceAbsentNodeReady",
            Self::InstanceTaken { .. } => "InstanceTaken",
            Self::OwnerGone { .. } => OWNER_GONE,
            Self::NodeToJoin(_) | Self::OlderThanJoinConfig { .. } => "NodeNotJoined",
            Self::CertificatePending { .. } => "CertificatePending",
            Self::JoinTimedOut { .. } => "JoinTimedOut",
            Self::NodeNotReady { .. } => "NodeNotReady",
            Self::NodeMissing { .. } => "NodeMissing",
            Self::NodeTaken { .. } => "NodeTaken",
            Self::NodesShareAddress { .. } => "NodeAmbiguous",
            Self::CannotFence(_) => "CannotFence",
            Self::FencePoweringOff { .. } => "FencePoweringOff",
            Self::FenceDeletingNode { .. } => "FenceDeletingNode",
            Self::FencePoweringOn { .. } => "FencePoweringOn",
            Self::FenceAwaitingNode => "FenceAwaitingNode",
            Self::PreDrainHooks(_) => "PreDrainHook",
            Self::ControlPlaneBusy { .. } => "ControlPlaneBusy",
            Self::ControlPlaneQuorum { .. } => quorum::REASON,
            Self::Evictions(_) => "EvictionRefused",
            Self::PodsLeaving(_) => "PodsTerminating",
            Self::PreTerminateHooks(_) => "PreTerminateHook",
            Self::Volumes { .. } => "VolumesAttached",
            Self::ApiRefused(..) => "APIRequestFailed",
        }
    }

    pub(crate) fn is_trouble(reason: &str) -> bool {
        !ROUTINE.contains(&reason)
    }

    /// How long it may last before it is worth a write.
    pub(crate) fn patience(&self) -> Duration {
        Duration::from_secs(match self {
            // In a large scale-up, these writes would themselves be what the queue waits for.
            Self::Queued => 10,
            Self::Address { .. }
            | Self::JoinConfigUnchecked { .. }
            | Self::CertificatePending { .. } => 3,
            Self::AccountPaused(error) | Self::CallFailed(_, error)
                if matches!(error.kind, ErrorKind::Throttled | ErrorKind::Unavailable) =>
            {
                3
            }
            Self::ProviderDown { .. } | Self::ApiRefused(..) => 2,
            Self::Calling(_) | Self::NodeToJoin(_) | Self::NodeNotReady { .. } => 1,
            _ => 0,
        })
    }

    /// The event that marks its beginning, under OpenShift's name for it.
    pub(crate) fn event(&self) -> Option<Event> {
        let (make, reason): (fn(_, String) -> _, _) = match self {
            Self::NoProviderSpec | Self::NoClusterId => (Event::warning, "FailedValidate"),
            Self::CallFailed(_, error) if error.kind == ErrorKind::Throttled => return None,
            Self::CallFailed(Verb::Create, _) => (Event::warning, "FailedCreate"),
            Self::CallFailed(Verb::Delete, _) => (Event::warning, "FailedDelete"),
            Self::CallFailed(..) | Self::InstanceFailed(_) => (Event::warning, "FailedUpdate"),
            Self::NoProvider { .. }
            | Self::TwoProviders { .. }
            | Self::SecretMissing { .. }
            | Self::JoinConfigUnusable { .. }
            | Self::CannotJoin(_)
            | Self::JoinTimedOut { .. }
            | Self::ClaimUnusable { .. }
            | Self::UnreadableRecord(_)
            | Self::CannotFence(_)
            | Self::InstanceTaken { .. }
            | Self::OwnerGone { .. }
            | Self::ControlPlaneQuorum { .. }
            | Self::AbsentButAlive { .. }
            | Self::AbsentButReady { .. } => (Event::warning, self.reason()),
            Self::PreDrainHooks(_) => (Event::normal, "DrainBlocked"),
            Self::Evictions(_) | Self::ControlPlaneBusy { .. } => (Event::normal, "DrainRequeued"),
            _ => return None,
        };
        Some(make(reason, self.to_string()))
    }
}

fn hooks(hooks: &[Hook]) -> String {
    some_of(hooks.iter().map(|hook| format!("{} (owner {})", hook.name, hook.owner)), ", ")
}

fn way_out(error: &Error) -> &'static str {
    match error.kind {
        ErrorKind::InvalidSpec => "Mend the providerSpec.",
        ErrorKind::NoCapacity => "It is tried again until the cloud has room.",
        ErrorKind::Quota => "Raise the quota, or free some of it.",
        ErrorKind::Throttled => "It goes on at the pace that the cloud allows.",
        ErrorKind::NotAuthorised => "Mend the credentials or their permissions.",
        ErrorKind::Conflict => "Nothing is touched until the conflict is resolved in the cloud.",
        ErrorKind::Unavailable => "It is tried again until there is an answer.",
    }
}

impl fmt::Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sentence = |error: &Error| error.to_string().trim_end_matches(['.', '\n']).to_owned();
        let text = match self {
            Self::NoProviderSpec => "spec.providerSpec.value is missing; set it".into(),
            Self::NoClusterId => {
                format!("The label {} is missing; set it to the cluster's ID, or create a Cluster", names::CLUSTER_ID)
            }
            Self::UnreadableRecord(why) => format!(
                "The annotation {} is unreadable ({why}); remove it, and the instance is looked up anew",
                names::ATTEMPT
            ),
            Self::NoProvider { kind, served } => format!(
                "No provider serves {}; start one and name it with --provider. Kinds served: {}",
                kind.as_deref().unwrap_or("a providerSpec that has no kind"),
                served.join(", ")
            ),
            Self::TwoProviders { kind, urls: [a, b] } => {
                format!("Both {a} and {b} serve {kind}; give the controller only one of them")
            }
            Self::ProviderDown { url, cause } => {
                format!(
                    "The provider at {url} is not answering ({cause}); work resumes when it does"
                )
            }
            Self::SecretMissing { name } => {
                format!("Secret {name} does not exist in this namespace; create it")
            }
            Self::JoinConfigUnchecked { name } => {
                format!("Waiting for the controller to check JoinConfig {name}")
            }
            Self::JoinConfigUnusable { name, why } => {
                format!("JoinConfig {name} cannot be used. {why}")
            }
            Self::CannotJoin(why) => format!("No instance is made, since it could not join: {why}"),
            Self::Address { claim, pool, said } => format!(
                "Waiting for {pool} to answer IPAddressClaim {claim}; {}",
                said.as_deref().unwrap_or("it needs a free address, and its controller must run")
            ),
            Self::ClaimUnusable { claim, why } => format!("IPAddressClaim {claim} {why}"),
            Self::Queued => "Waiting for earlier calls to the same cloud account to end".into(),
            Self::AccountPaused(error) => {
                // A message with a request's ID in it would have every waiting Machine rewritten.
                let cause =
                    if error.code.is_empty() { sentence(error) } else { error.code.clone() };
                format!("Calls to this cloud account are paused: {cause}. {}", way_out(error))
            }
            Self::Calling(verb) => format!("Waiting for the provider to answer {verb}"),
            Self::CallFailed(verb, error) => {
                format!("{verb} failed: {}. {}", sentence(error), way_out(error))
            }
            Self::Unseen { until } => format!(
                "The cloud shows no instance, but one asked for earlier may appear until {until:.0}"
            ),
            Self::LateCreate { until } => format!(
                "The instance stays until {until:.0}, since until then a late copy of its create could make it again"
            ),
            Self::Instance { state, waiting_for } => format!(
                "The instance is {state}; waiting for {}",
                waiting_for.as_deref().unwrap_or("the cloud to finish")
            ),
            Self::InstanceStopped => {
                "The instance is stopped; start it, or delete the Machine".into()
            }
            Self::InstanceFailed(error) => {
                format!(
                    "The instance has failed: {}. Repair it, or delete the Machine.",
                    sentence(error)
                )
            }
            Self::AbsentButReady { node } => format!(
                "The cloud shows no instance, yet Node {node} is Ready; the Machine fails only once it is not"
            ),
            Self::AbsentButAlive { node } => format!(
                "The cloud shows no instance, yet the kubelet of Node {node} still reports, so the deletion waits. Check that the credentials and the providerSpec name the instance's account and region. If the instance is gone, this ends when the Node goes silent or is deleted"
            ),
            Self::InstanceTaken { machine } => format!(
                "Its spec.providerID names the instance of Machine {machine}; delete this Machine, which leaves that instance alone"
            ),
            Self::OwnerGone { owner } => format!(
                "It was restored with {owner} as its owner, under a UID that may no longer exist; remove metadata.ownerReferences. If it is deleted before that, its instance is kept"
            ),
            Self::NodeToJoin(None) => {
                "Waiting for the instance's kubelet to register a Node; there is no certificate request from it yet".into()
            }
            Self::NodeToJoin(Some(request)) => format!(
                "Certificate request {request} is approved; waiting for it to be signed, and for the kubelet to register a Node"
            ),
            Self::OlderThanJoinConfig { config } => format!(
                "The instance was made before JoinConfig {config}, so its kubelet got no token from it; unless its own user data joins it, delete the Machine"
            ),
            Self::CertificatePending { signer, request, why } => {
                let kind = if *signer == Signer::Client { "client" } else { "serving" };
                format!("The kubelet's {kind} certificate request {request} is not approved, since {why}")
            }
            Self::JoinTimedOut { config, since } => format!(
                "No Node had joined by {since:.0}, when the bootstrap token expired; delete the Machine, or raise joinTimeout in JoinConfig {config}"
            ),
            Self::NodeNotReady { node, said } => {
                format!("Node {node} has registered, but is not Ready. Its kubelet says: {said}")
            }
            Self::NodeMissing { node } => {
                format!(
                    "Node {node} is gone; restart the instance's kubelet, or delete the Machine"
                )
            }
            Self::NodeTaken { node, machine } => {
                format!(
                    "Node {node} belongs to Machine {machine}; delete whichever Machine is wrong"
                )
            }
            Self::NodesShareAddress { address, nodes } => format!(
                "Nodes {} all have the address {address}; delete the stale ones",
                some_of(nodes.iter().cloned(), ", ")
            ),
            Self::CannotFence(why) => format!(
                "It cannot be fenced: {}. Remove the annotation {}, or delete the Machine.",
                why.trim_end_matches('.'),
                fence::ANNOTATION
            ),
            Self::FencePoweringOff { waiting_for } => format!(
                "Fencing is powering the instance off; waiting for {}",
                waiting_for.as_deref().unwrap_or("the provider to confirm that it is off")
            ),
            Self::FenceDeletingNode { node } => format!(
                "Fencing keeps the instance off until Node {node} is gone; waiting for the removal of its finalizers"
            ),
            Self::FencePoweringOn { waiting_for } => format!(
                "Fencing is powering the instance on; waiting for {}",
                waiting_for.as_deref().unwrap_or("the provider to confirm that it runs")
            ),
            Self::FenceAwaitingNode => {
                "Fencing has restarted the instance; waiting for its Node to be Ready. If it never is, delete the Machine".into()
            }
            Self::PreDrainHooks(held) => {
                format!("The drain waits for the removal of pre-drain hooks: {}", hooks(held))
            }
            Self::ControlPlaneBusy { node } => format!(
                "One control-plane Node drains at a time; waiting for {node} to be deleted or uncordoned"
            ),
            Self::ControlPlaneQuorum { node, remaining, size } => format!(
                "Without Node {node}, {remaining} of a control plane of {size} would stay Ready, which is no majority. Bring the others back or add one. To overrule this, annotate the Machine with {}=true; its etcd member is yours to remove",
                names::IGNORE_QUORUM
            ),
            Self::Evictions(refused) => format!(
                "{}. Let the pods move, or limit the drain with the annotation {}",
                some_of(
                    refused.iter().map(|(pod, why)| format!("Pod {pod} cannot be evicted: {why}")),
                    ". "
                ),
                names::DRAIN_TIMEOUT
            ),
            Self::PodsLeaving(pods) => {
                format!("Waiting for evicted pods to stop: {}", some_of(pods.iter().cloned(), ", "))
            }
            Self::PreTerminateHooks(held) => {
                format!(
                    "The instance stays until the removal of pre-terminate hooks: {}",
                    hooks(held)
                )
            }
            Self::Volumes { count, until } => {
                format!(
                    "Waiting for {count} volumes to detach from the Node, until {until:.0} at most"
                )
            }
            Self::ApiRefused(request, why) => {
                format!("Cannot {request}: {why}. It is tried again.")
            }
        };
        f.write_str(&text)
    }
}

impl From<Obstacle> for Blocked {
    fn from(obstacle: Obstacle) -> Self {
        match obstacle {
            Obstacle::Refused(pods) => Self::Evictions(pods),
            Obstacle::Terminating(pods) => Self::PodsLeaving(pods),
        }
    }
}
