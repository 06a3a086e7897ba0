//! The types of the conditions that the controller writes. The first five are OpenShift's.

use jiff::Timestamp;
use machine_api::{Condition, Conditions};

pub const INSTANCE_EXISTS: &str = "InstanceExists";
pub const DRAINABLE: &str = "Drainable";
pub const DRAINED: &str = "Drained";
pub const TERMINABLE: &str = "Terminable";
pub const PAUSED: &str = "Paused";
/// On a Machine, set or deployment, while something holds it up. Its time is when the present reason began.
pub const WAITING: &str = "Waiting";
/// On a Machine, while its providerSpec has errors or warnings.
pub const SPEC_VALID: &str = "SpecValid";
/// On a MachineSet, while its Machines fail or cannot be made.
pub const REPLICA_FAILURE: &str = "ReplicaFailure";

/// The `errorReason` of a Machine or set whose spec can never work.
pub(crate) const INVALID_CONFIGURATION: &str = "InvalidConfiguration";
/// The reason of `InstanceExists` once an instance has vanished.
pub(crate) const INSTANCE_MISSING: &str = "InstanceMissing";

/// Clouds' messages can be whole pages, and an Event holds 1 KiB. They end up in logs and terminals, so
/// they keep no control character but line ends.
pub fn shorten(mut message: String) -> String {
    const LONGEST: usize = 1000;
    if message.len() > LONGEST {
        message.truncate(message.floor_char_boundary(LONGEST));
        message.push('…');
    }
    let is_unfit = |c: char| c.is_control() && c != '\n';
    if message.contains(is_unfit) {
        message = message.replace(is_unfit, " ");
    }
    message
}

/// The first few of `items`, and how many more there are.
pub fn some_of(items: impl ExactSizeIterator<Item = String>, separator: &str) -> String {
    const SHOWN: usize = 3;
    let more = items.len().saturating_sub(SHOWN);
    let shown = items.take(SHOWN).collect::<Vec<_>>().join(separator);
    if more == 0 { shown } else { format!("{shown}{separator}and {more} more") }
}

/// Clears a pause. While paused an object is not written to at all.
pub(crate) fn unpause(conditions: &mut Conditions, now: Timestamp) {
    if conditions.get(PAUSED).is_some_and(Condition::is_true) {
        let condition = Condition::new(PAUSED, Some(false), now)
            .because("AuthoritativeAPIMachineAPI", "The Machine API manages this object");
        conditions.set(Condition { severity: "Info".into(), ..condition });
    }
}
