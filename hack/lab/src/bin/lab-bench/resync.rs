//! When to measure a fleet at rest, so that the measurement takes in one whole resync.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;

/// Millwright's default. It looks at the fleet at the start of each such period of the clock.
pub const PERIOD: Duration = Duration::from_secs(60);

/// Waits until the coming `PERIOD` holds a resync of every Machine, and a quarter of a period for its work.
pub async fn wait_for_whole_period() {
    let period = PERIOD.as_secs();
    let now = Timestamp::now().as_second().unsigned_abs();
    // Machines that were looked at within the last quarter of a period skip their turn.
    let tick = (now + period / 4 + 2).next_multiple_of(period);
    sleep(Duration::from_secs((tick - period * 3 / 4).saturating_sub(now))).await;
}
