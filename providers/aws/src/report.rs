//! From an EC2 instance to what the controller is told. No I/O.

use actuator_api::{
    Address, AddressKind, Conditions, Error, Instance, InstanceState, ProviderId, labels,
};
use aws_sdk_ec2::types;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::errors;

/// An instance as EC2 describes it.
#[derive(Clone, Debug)]
pub struct Server {
    pub account: String,
    pub ec2: types::Instance,
}

impl Server {
    pub fn id(&self) -> &str {
        self.ec2.instance_id().unwrap_or_default()
    }

    pub fn zone(&self) -> &str {
        self.ec2.placement().and_then(|place| place.availability_zone()).unwrap_or_default()
    }

    pub fn provider_id(&self) -> ProviderId {
        ProviderId::new(format!("aws:///{}/{}", self.zone(), self.id()))
    }

    pub fn cloud_state(&self) -> &str {
        self.ec2.state().and_then(|state| state.name()).map_or("", |name| name.as_str())
    }

    pub fn state(&self) -> InstanceState {
        match self.cloud_state() {
            "pending" => InstanceState::Creating,
            "running" => InstanceState::Running,
            "stopped" => InstanceState::Stopped,
            "shutting-down" => InstanceState::Deleting,
            "terminated" => InstanceState::Terminated,
            _ => InstanceState::Unknown,
        }
    }

    /// Whether it runs, or could again.
    pub fn is_live(&self) -> bool {
        !matches!(self.state(), InstanceState::Deleting | InstanceState::Terminated)
    }

    /// Why it has ended, unless someone asked it to.
    pub fn failure(&self) -> Option<Error> {
        let reason = self.ec2.state_reason()?;
        let code = reason.code().filter(|code| *code != "Client.UserInitiatedShutdown")?;
        let message = reason.message().unwrap_or_default();
        Some(errors::coded(code, message.trim_start_matches(code).trim_start_matches(": ")))
    }

    /// `domains` are those of its VPC's DHCP options.
    pub fn instance(&self, region: &str, domains: &[String]) -> Instance {
        let kind = self.ec2.instance_type().map_or("", |kind| kind.as_str());
        let placed =
            [(labels::REGION, region), (labels::ZONE, self.zone()), (labels::INSTANCE_TYPE, kind)];
        let is_spot = self.ec2.instance_lifecycle().is_some_and(|life| life.as_str() == "spot");
        let spot = is_spot.then_some((labels::INTERRUPTIBLE, ""));
        let owned = |(key, value): (&str, &str)| (key.into(), value.into());
        Instance {
            provider_id: Some(self.provider_id()),
            addresses: if self.is_live() { self.addresses(domains) } else { Vec::new() },
            labels: placed.into_iter().chain(spot).map(owned).collect(),
            node_labels: spot.into_iter().map(owned).collect(),
            ..Instance::new(self.state(), self.cloud_state())
        }
    }

    fn addresses(&self, domains: &[String]) -> Vec<Address> {
        use AddressKind::{ExternalDns, ExternalIp, Hostname, InternalDns, InternalIp};
        let mut all = Vec::new();
        let mut add = |kind: AddressKind, address: Option<&str>| {
            let address = address.filter(|text| !text.is_empty()).map(|text| kind.at(text));
            if let Some(address) = address.filter(|new| !all.contains(new)) {
                all.push(address);
            }
        };
        // EC2 lists interfaces in no fixed order, and each change of order would cost a write.
        let mut nics: Vec<_> = self.ec2.network_interfaces().iter().collect();
        nics.retain(|nic| nic.status().is_some_and(|status| status.as_str() == "in-use"));
        nics.sort_by_key(|nic| nic.attachment().and_then(|attachment| attachment.device_index()));
        for nic in nics {
            nic.ipv6_addresses().iter().for_each(|ip| add(InternalIp, ip.ipv6_address()));
            nic.private_ip_addresses()
                .iter()
                .for_each(|ip| add(InternalIp, ip.private_ip_address()));
        }
        add(InternalIp, self.ec2.private_ip_address());
        add(ExternalIp, self.ec2.public_ip_address());
        if let Some(name) = self.ec2.private_dns_name().filter(|name| !name.is_empty()) {
            add(InternalDns, Some(name));
            add(Hostname, Some(name));
            // The kubelet asks for a certificate in the name that DHCP gave it.
            let short = name.split('.').next().unwrap_or(name);
            for domain in domains {
                add(InternalDns, Some(format!("{short}.{domain}").trim_end_matches('.')));
            }
        }
        add(ExternalDns, self.ec2.public_dns_name());
        all
    }

    /// `AWSMachineProviderStatus`.
    pub fn status(&self, stored: Option<&Value>, host: Option<&str>) -> Value {
        let launched =
            self.ec2.launch_time().and_then(|time| Timestamp::from_second(time.secs()).ok());
        let conditions = Conditions::of(stored, launched).with(
            "MachineCreation",
            true,
            "MachineCreationSucceeded",
            "The instance was launched",
        );
        let mut status = json!({
            "instanceId": self.id(),
            "instanceState": self.cloud_state(),
            "conditions": Value::from(conditions),
            "dedicatedHost": host.map(|id| json!({"id": id})),
        });
        actuator_api::spec::drop_nulls(&mut status);
        status
    }
}
