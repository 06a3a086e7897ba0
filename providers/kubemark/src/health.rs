//! When a hollow node is Ready. It follows from the instance's age alone, and so survives a restart.

use std::time::Duration;

/// Each change is a write to the Node, so a flapping one stays in each state at least this long.
pub const SHORTEST_STATE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Steady,
    FailsAfter(Duration),
    Flaps {
        healthy: Duration,
        unhealthy: Duration,
    },
}

/// Whether a node is Ready, and how long it stays as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Readiness {
    pub ready: bool,
    /// `None` if it lasts for good.
    pub ends_in: Option<Duration>,
}

impl Health {
    /// The state of a node that first booted `age` ago.
    pub fn at(self, age: Duration) -> Readiness {
        match self {
            Self::Steady => Readiness { ready: true, ends_in: None },
            Self::FailsAfter(end) if age < end => {
                Readiness { ready: true, ends_in: Some(end - age) }
            }
            Self::FailsAfter(_) => Readiness { ready: false, ends_in: None },
            Self::Flaps { healthy, unhealthy } => {
                let healthy = healthy.max(SHORTEST_STATE);
                let period = healthy + unhealthy.max(SHORTEST_STATE);
                let phase = Duration::from_nanos_u128(age.as_nanos() % period.as_nanos());
                let ready = phase < healthy;
                Readiness { ready, ends_in: Some(if ready { healthy } else { period } - phase) }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timeline(health: Health) -> String {
        (0..8).map(|s| if health.at(Duration::from_secs(s)).ready { '+' } else { '-' }).collect()
    }

    #[test]
    fn a_node_begins_healthy() {
        let [none, one, two] = [0, 1, 2].map(Duration::from_secs);
        assert_eq!(timeline(Health::Steady), "++++++++");
        assert_eq!(timeline(Health::FailsAfter(two)), "++------");
        assert_eq!(timeline(Health::Flaps { healthy: two, unhealthy: one }), "++-++-++");
        assert_eq!(timeline(Health::Flaps { healthy: none, unhealthy: none }), "+-+-+-+-");
    }

    #[test]
    fn a_state_ends_exactly_when_it_says() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut any = || Duration::from_nanos(random.u64(..1 << 63) >> random.u32(..63));
        for _ in 0..1000 {
            let flaps = Health::Flaps { healthy: any(), unhealthy: any() };
            for health in [flaps, Health::FailsAfter(any())] {
                let age = any();
                let Readiness { ready, ends_in } = health.at(age);
                let Some(left) = ends_in else {
                    assert_eq!(health.at(age + any()).ready, ready);
                    continue;
                };
                assert_eq!(health.at(age + left - Duration::from_nanos(1)).ready, ready);
                assert_ne!(health.at(age + left).ready, ready, "{health:?} at {age:?}");
            }
        }
    }
}
