//! Fencing: a health check asks for it on a Machine, and the Machine's worker carries it out.
//!
//! ```text
//! requested ─ power off ─> off since T ─ delete the Node, power on ─> on since T ─ Node Ready ─> (none)
//! ```

use std::str::FromStr;

use jiff::Timestamp;

use crate::Machine;

/// Annotation on a Machine: how far its fencing has got.
pub const ANNOTATION: &str = "millwright.dev/fence";

/// Annotation on a Machine: its worker's own record of a fencing, which may outlast [`ANNOTATION`].
pub const PROGRESS: &str = "millwright.dev/fence-progress";

#[derive(Clone, Copy, Debug, PartialEq, derive_more::Display)]
pub enum Fence {
    /// A health check or a person has asked for fencing.
    #[display("requested")]
    Requested,
    /// The provider has confirmed that the instance is off, so its Node may be deleted.
    #[display("off since {since:.0}")]
    Off { since: Timestamp },
    /// The instance has been started again, and its Node is awaited.
    #[display("on since {since:.0}")]
    On { since: Timestamp },
}

impl Fence {
    /// `None` if the Machine is not being fenced.
    pub fn of(machine: &Machine) -> Option<Result<Self, String>> {
        machine.annotation(ANNOTATION).map(str::parse)
    }
}

impl FromStr for Fence {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let since = |stage| text.strip_prefix(stage)?.parse().ok();
        (text.trim().eq_ignore_ascii_case("requested").then_some(Self::Requested))
            .or_else(|| Some(Self::Off { since: since("off since ")? }))
            .or_else(|| Some(Self::On { since: since("on since ")? }))
            .ok_or_else(|| {
                format!("annotation {ANNOTATION}: set it to \"requested\", or remove it")
            })
    }
}
