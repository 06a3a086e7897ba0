//! A network's DHCP host entries, and the choice of a fixed address.

use std::{collections::BTreeSet, net::Ipv4Addr};

use actuator_api::{
    Result,
    xml::{self, Element, Find, Node},
};

use crate::marks;

/// As in OpenShift's provider, whose users point DNS at the first worker's address.
const FIRST_HOST: u32 = 51;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Subnet {
    first: u32,
    last: u32,
}

impl Subnet {
    fn new(address: Ipv4Addr, prefix: u32) -> Self {
        let hosts = u32::MAX.checked_shr(prefix).unwrap_or(0);
        Self { first: address.to_bits() & !hosts, last: address.to_bits() | hosts }
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let parts = text.trim().split_once('/');
        match parts.map(|(address, prefix)| (address.parse(), prefix.parse())) {
            Some((Ok(address), Ok(prefix @ ..=26))) => Ok(Self::new(address, prefix)),
            Some((Ok(_), Ok(..=32))) => Err("has no 51st address; give a /26 or larger".into()),
            _ => Err(format!("{text:?} is not an IPv4 CIDR such as 192.168.126.0/24")),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub name: String,
    pub mac: String,
    pub address: Ipv4Addr,
}

impl Entry {
    pub fn new(name: &str, address: Ipv4Addr) -> Self {
        Self { name: name.into(), mac: marks::fixed_mac(address), address }
    }

    /// Whether it is one that the provider makes for this host name.
    pub fn is_for(&self, hostname: &str) -> bool {
        *self == Self::new(hostname, self.address)
    }

    pub fn xml(&self) -> String {
        let host = Element::new("host").attribute("mac", &self.mac).attribute("name", &self.name);
        host.attribute("ip", self.address).to_string()
    }
}

/// The one IPv4 subnet of a network that libvirt's DHCP serves.
pub struct Dhcp {
    subnet: Subnet,
    gateway: Ipv4Addr,
    pub entries: Vec<Entry>,
}

fn address(node: Node<'_, '_>, name: &str) -> Option<Ipv4Addr> {
    node.attribute(name)?.parse().ok()
}

impl Dhcp {
    pub fn read(network: &str) -> Result<Option<Self>> {
        let document = xml::parse(network)?;
        let entry = |host: Node<'_, '_>| {
            let text = |name| host.attribute(name).unwrap_or_default();
            let (name, mac) = (text("name").into(), text("mac").to_ascii_lowercase());
            Some(Entry { name, mac, address: address(host, "ip")? })
        };
        let mut subnets = document.root().all("network/ip");
        // Without any `dhcp`, the first entry switches DHCP on.
        subnets.sort_by_key(|ip| ip.at("dhcp").is_none());
        Ok(subnets.into_iter().find_map(|ip| {
            let gateway = address(ip, "address")?;
            let by_class = 8 * (1 + gateway.to_bits().leading_ones()).min(3);
            let mask = address(ip, "netmask").map(|mask| mask.to_bits().count_ones());
            let prefix = ip.attribute("prefix").and_then(|it| it.parse().ok()).or(mask);
            let entries = ip.all("dhcp/host").into_iter().filter_map(entry).collect();
            Some(Self {
                subnet: Subnet::new(gateway, prefix.unwrap_or(by_class)),
                gateway,
                entries,
            })
        }))
    }

    /// The addresses of `wanted` that a guest may have here.
    pub fn candidates(&self, wanted: Subnet) -> std::ops::Range<u32> {
        let first = (wanted.first + FIRST_HOST).max(self.subnet.first.saturating_add(1));
        first..wanted.last.min(self.subnet.last)
    }

    pub fn first_free(&self, wanted: Subnet, leased: &BTreeSet<Ipv4Addr>) -> Option<Ipv4Addr> {
        let mut taken: BTreeSet<_> = self.entries.iter().map(|entry| entry.address).collect();
        taken.extend(leased.iter().chain([&self.gateway]));
        self.candidates(wanted).map(Ipv4Addr::from).find(|address| !taken.contains(address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subnet_is_filled_from_the_51st_address_and_nothing_is_given_twice() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..50 {
            let (gateway, prefix) = (rng.u8(1..255), rng.u8(20..=26));
            let network = format!(
                "<network><ip family='ipv6' address='2001:db8::1'/>\
                 <ip address='10.1.0.{gateway}' netmask='255.255.255.0'/></network>"
            );
            let mut dhcp = Dhcp::read(&network).unwrap().unwrap();
            let wanted = Subnet::parse(&format!("10.1.0.9/{prefix}")).unwrap();
            let lease = rng.u8(..);
            while let Some(free) = dhcp.first_free(wanted, &[[10, 1, 0, lease].into()].into()) {
                dhcp.entries.push(Entry::new("m", free));
            }
            let given = dhcp.entries.iter().map(|entry| entry.address.octets()[3]);
            let end = 255 >> prefix.saturating_sub(24);
            assert!(given.eq((51..end).filter(|it| ![gateway, lease].contains(it))));
        }
    }

    #[test]
    fn only_a_roomy_ipv4_cidr_is_a_subnet() {
        for text in ["", "10.0.0.1", "10.0.0.0/27", "10.0.0.0/33", "10.0.0/8", "fd00::/64", "/"] {
            assert!(Subnet::parse(text).is_err(), "{text}");
        }
        assert!(["0.0.0.0/0", "255.255.255.255/26"].iter().all(|it| Subnet::parse(it).is_ok()));
    }
}
