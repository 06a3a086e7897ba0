//! Which Machines are out of service, and whether planned work may take another out.
//!
//! The machine controller and machine config both take Nodes out, and must agree on these rules.
//!
//! ```text
//! Machines, Nodes, sets ─> outage ─> survey ─┬─> Gate ─> a Hold, or a Claim to write before acting
//! budgets ─> Budget, with its windows ───────┘
//! ```

mod budget;
mod claims;
mod control_plane;
mod gate;
mod hold;
mod narrow;
mod outage;
mod protection;
mod survey;
mod window;

pub use self::{
    budget::Budget,
    claims::{ACT_WITHIN, Claim, Claims, LEASE, Target},
    control_plane::{CONTROL_PLANE, counts_for_quorum, has_control_plane_role, ignores_quorum},
    gate::{Gate, Tally},
    hold::Hold,
    narrow::{Part, Whole, budgets_of, narrow},
    outage::{LONGEST_REBOOT, NodeFacts, Outage, is_in_repair, is_updating, outage},
    protection::{protecting_annotation, protecting_pod},
    survey::{Absence, NodeState, Objects, Shortfall},
    window::Opening,
};
