//! Whatever is sent is what arrives.

use std::{collections::BTreeMap, fmt::Debug, time::Duration};

use actuator_api::{wire::v1, *};
use jiff::Timestamp;
use prost::Message;
use serde_json::json;

struct Any(fastrand::Rng);

impl Any {
    fn text(&mut self) -> String {
        (0..self.0.usize(1..6)).map(|_| self.0.char(..)).collect()
    }

    fn one<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.0.choice(choices).unwrap()
    }

    fn maybe<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.0.bool().then(|| make(self))
    }

    fn some<T, C: FromIterator<T>>(&mut self, make: impl Fn(&mut Self) -> T) -> C {
        (0..self.0.usize(..3)).map(|_| make(self)).collect()
    }

    fn map(&mut self) -> BTreeMap<String, String> {
        self.some(|any| (any.text(), any.text()))
    }

    fn delay(&mut self) -> Duration {
        Duration::from_micros(self.0.u64(..86_400_000_000) >> self.0.u32(..50))
    }

    fn purpose(&mut self) -> SecretPurpose {
        self.one([SecretPurpose::Credentials, SecretPurpose::UserData])
    }

    fn error(&mut self) -> Error {
        use ErrorKind::*;
        let kind = self.one([
            InvalidSpec,
            NoCapacity,
            Quota,
            Throttled,
            NotAuthorised,
            Conflict,
            Unavailable,
        ]);
        let mut error = kind.because(self.text()).with_code(self.text());
        (error.retry_after, error.nothing_made) = (self.maybe(Self::delay), self.0.bool());
        error
    }

    fn instance(&mut self) -> Instance {
        use {AddressKind::*, InstanceState::*};
        let failed = Failed(self.error());
        let kinds = [InternalIp, ExternalIp, InternalDns, ExternalDns, Hostname];
        Instance {
            state: self.one([Unknown, Creating, Running, Stopped, failed, Deleting, Terminated]),
            cloud_state: self.text(),
            provider_id: self.maybe(Self::text).map(ProviderId::new),
            addresses: self.some(|any| any.one(kinds).at(any.text())),
            labels: self.map(),
            annotations: self.map(),
            node_labels: self.map(),
            provider_status: self.maybe(|any| json!(any.map())),
            setup_complete: self.0.bool(),
            waiting_for: self.maybe(Self::text),
            ask_again_after: self.maybe(Self::delay),
        }
    }

    fn reply<T>(&mut self, success: impl FnOnce(&mut Self) -> T) -> Reply<T> {
        let outcome = self.maybe(success).ok_or_else(|| self.error());
        // An empty checkpoint clears the stored one, which no checkpoint does not.
        Reply { outcome, checkpoint: self.maybe(|any| any.maybe(Self::text).unwrap_or_default()) }
    }

    fn request(&mut self) -> Request {
        let secret = |any: &mut Self| Secret {
            name: any.text(),
            purpose: any.purpose(),
            data: any.some(|any| (any.text(), SecretBytes::new(any.0.u64(..).to_le_bytes()))),
        };
        Request {
            machine: Machine {
                namespace: self.text(),
                name: self.text(),
                uid: self.text(),
                labels: self.map(),
                annotations: self.map(),
                provider_id: self.maybe(Self::text).map(ProviderId::new),
                provider_status: self.maybe(|any| json!(any.map())),
                claimed_addresses: self.some(|any| ClaimedAddress {
                    key: any.text(),
                    address: any.0.u32(..).to_be_bytes().into(),
                    prefix: any.0.u8(..=32),
                    gateway: any.maybe(|any| any.0.u128(..).to_be_bytes().into()),
                }),
            },
            attempt: Attempt {
                number: self.0.u32(..),
                not_after: self
                    .maybe(|any| Timestamp::from_nanosecond(any.0.i64(..).into()).unwrap()),
                checkpoint: self.text(),
            },
            scope: Scope {
                namespace: self.text(),
                spec_json: self.text(),
                secrets: self.some(secret),
                context: Context { cluster_id: ClusterId::new(self.text()), documents: self.map() },
            },
        }
    }
}

fn survives<M, T>(value: T)
where
    M: Message + Default + From<T>,
    T: Clone + Debug + PartialEq + TryFrom<M, Error: Debug>,
{
    let bytes = M::from(value.clone()).encode_to_vec();
    assert_eq!(T::try_from(M::decode(&*bytes).unwrap()).unwrap(), value);
}

#[test]
fn requests_survive_the_wire() {
    let mut any = Any(fastrand::Rng::with_seed(1));
    for _ in 0..200 {
        survives::<v1::CreateRequest, _>(any.request());
        survives::<v1::ExistsRequest, _>(any.request());
        survives::<v1::UpdateRequest, _>(any.request());
        survives::<v1::DeleteRequest, _>(any.request());
        survives::<v1::SetPowerRequest, _>(any.request());
    }
}

#[test]
fn replies_about_machines_survive_the_wire() {
    let mut any = Any(fastrand::Rng::with_seed(2));
    let presence = |any: &mut Any| Presence::from(any.maybe(Any::instance));
    let deletion =
        |any: &mut Any| any.maybe(Any::instance).map_or(Deletion::Gone, Deletion::InProgress);
    for _ in 0..200 {
        survives::<v1::CreateResponse, _>(any.reply(Any::instance));
        survives::<v1::ExistsResponse, _>(any.reply(presence));
        survives::<v1::UpdateResponse, _>(any.reply(presence));
        survives::<v1::SetPowerResponse, _>(any.reply(presence));
        survives::<v1::DeleteResponse, _>(any.reply(deletion));
        survives::<v1::Listed, _>(Listed {
            machine_uid: any.maybe(Any::text),
            machine_name: any.text(),
            instance: any.instance(),
        });
    }
}

#[test]
fn the_other_replies_survive_the_wire() {
    use {
        OptionalCall::*,
        Severity::{Note, Warning},
    };
    let mut any = Any(fastrand::Rng::with_seed(3));
    for _ in 0..200 {
        survives::<v1::DescribeResponse, _>(Description {
            name: any.text(),
            version: any.text(),
            kinds: vec![any.text()],
            optional_calls: any.some(|any| any.one([List, Capacity, SetPower])),
            documents: any.some(Any::text),
            nodes_need_provider_id: any.0.bool(),
            behaviour: Behaviour {
                visibility_window: any.delay(),
                create_is_repeatable: any.0.bool(),
            },
        });
        survives::<v1::ValidateResponse, _>(Validation {
            problems: any.some(|any| Problem {
                path: any.text(),
                message: any.text(),
                severity: any.one([Note, Warning, Severity::Error]),
            }),
            defaulted_spec_json: any.text(),
            secrets: any.some(|any| SecretRef {
                name: any.text(),
                namespace: any.maybe(Any::text),
                purpose: any.purpose(),
                optional: any.0.bool(),
            }),
            account: any.text(),
            address_claims: any.some(|any| AddressClaim {
                key: any.text(),
                group: any.text(),
                kind: any.text(),
                pool: any.text(),
            }),
        });
        let capacity = any.reply(|any| Resources {
            cpus: any.0.u32(..),
            memory_bytes: any.0.u64(..),
            gpus: any.0.u32(..),
            architecture: any.text(),
        });
        let message = v1::CapacityResponse::from(capacity.outcome.clone());
        assert_eq!(Resources::try_from(message), capacity.outcome);
    }
}
