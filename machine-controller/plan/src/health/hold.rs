//! Every reason for a check to leave an unhealthy Machine alone, in words that say what would free it.

use std::fmt;

use jiff::Timestamp;
use machine_api::{fence, names};

use crate::set;

/// In the order in which a check tells of them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Hold {
    Silent {
        scope: Scope,
        silent: usize,
        of: usize,
    },
    Returning {
        scope: Scope,
        until: Timestamp,
    },
    OtherLimit {
        check: String,
    },
    BackOff {
        set: String,
        until: Timestamp,
    },
    NoInstanceToFence,
    /// What the Machine itself says.
    CannotFence(String),
    FencedInVain {
        times: u32,
    },
    FencedOften {
        until: Timestamp,
    },
    RemediatorUnavailable,
    NoOwner,
    NoSet,
    ControlPlane,
    /// Why the control plane cannot spare its Node.
    Quorum(String),
    OtherAuthority(String),
    Unclear(String),
    Fencing,
    Requested {
        kind: String,
    },
    AskedByOpenShift,
}

/// The Nodes of which most have gone silent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    Cluster,
    Workers,
    /// Its name is empty for the Machines that name no zone.
    Zone(String),
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Workers => f.write_str("Nodes of worker Machines"),
            Self::Zone(zone) if !zone.is_empty() => write!(f, "Nodes in zone {zone}"),
            Self::Zone(_) | Self::Cluster => f.write_str("Nodes in the cluster"),
        }
    }
}

impl Hold {
    /// The reason of the check's condition `Waiting`.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Silent { .. } | Self::Returning { .. } => "ZoneSilent",
            Self::OtherLimit { .. } => "OtherCheckAtLimit",
            Self::BackOff { .. } => set::Hold::REASON,
            Self::NoInstanceToFence | Self::CannotFence(_) => "CannotFence",
            Self::FencedInVain { .. } => "FencingFailed",
            Self::FencedOften { .. } => "FencingBackOff",
            Self::RemediatorUnavailable => "RemediatorUnavailable",
            Self::NoOwner | Self::NoSet => "NoController",
            Self::ControlPlane => "ControlPlane",
            Self::Quorum(_) => crate::quorum::REASON,
            Self::OtherAuthority(_) => "OtherAuthority",
            Self::Unclear(_) => "HealthUnknown",
            Self::Fencing | Self::Requested { .. } | Self::AskedByOpenShift => "RepairInFlight",
        }
    }

    /// When it ends by itself.
    pub fn until(&self) -> Option<Timestamp> {
        match self {
            Self::Returning { until, .. }
            | Self::BackOff { until, .. }
            | Self::FencedOften { until } => Some(*until),
            _ => None,
        }
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::Silent { scope, silent, of } => format!(
                "{silent} of {of} {scope} are silent, and the cloud reports no fault in their \
                 instances. Repairs wait until most are back; mend the network, or delete Machines yourself"
            ),
            Self::Returning { scope, until } => format!(
                "The {scope} are coming back from a silence, and the rest have until {until:.0}"
            ),
            Self::OtherLimit { check } => format!(
                "A repair would pass the maxUnhealthy of MachineHealthCheck {check}, which selects \
                 the same Machines; it waits until that has room"
            ),
            Self::BackOff { set, until } => format!(
                "The new Machines of MachineSet {set} keep failing or never join, so replacement \
                 waits until {until:.0}, or for an edit of its template"
            ),
            Self::NoInstanceToFence => "A Machine that has failed or has no instance cannot be \
                 fenced, and this check deletes none; delete it yourself"
                .into(),
            Self::CannotFence(why) | Self::Quorum(why) => why.clone(),
            Self::FencedInVain { times } => format!(
                "No Node is Ready after {times} fencings; mend the server, delete the Machine, or \
                 remove the annotation {} to try again",
                fence::ANNOTATION
            ),
            Self::FencedOften { until } => {
                format!("Unhealthy again soon after fencing, so the next waits until {until:.0}")
            }
            Self::RemediatorUnavailable => {
                "No remediation can be requested; the check's other conditions say why".into()
            }
            Self::NoOwner => "No controller owns it, so nothing would replace it; delete it \
                 yourself, or let a MachineSet adopt it"
                .into(),
            Self::NoSet => "A v1alpha1 check deletes only the Machines of a MachineSet".into(),
            Self::ControlPlane => "A v1alpha1 check deletes no Machine of the control plane".into(),
            Self::OtherAuthority(api) => format!("It is managed by {api}"),
            Self::Unclear(why) => why.clone(),
            Self::Fencing => "Being fenced, until a Node is Ready again".into(),
            Self::Requested { kind } => {
                format!("Left to the {kind} of the same name, until the Node is healthy again")
            }
            Self::AskedByOpenShift => format!(
                "Left to whoever acts on the annotation {}; remove that if no one does",
                names::EXTERNAL_REMEDIATION
            ),
        };
        f.write_str(&text)
    }
}
