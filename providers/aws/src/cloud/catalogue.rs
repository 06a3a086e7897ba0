//! Look-ups that are the same for a whole set: image, subnet, groups, domains and instance type.

use actuator_api::{Resources, Result};
use aws_sdk_ec2::types::Filter;
use futures::FutureExt;

use super::{Session, exactly};
use crate::{
    errors::{from_sdk, no_match},
    report::Server,
    spec::{AwsSpec, Reference},
    translate::{Resolved, some},
};

/// The user's own filters, wildcards and all.
fn filters(reference: &Reference) -> Vec<Filter> {
    let each = reference.filters.iter().map(|filter| {
        Filter::builder().name(&filter.name).set_values(some(filter.values.clone())).build()
    });
    each.collect()
}

impl Session {
    /// Ties are broken by ID, so that a repeated launch is the same launch: EC2 honours a token only
    /// within one zone.
    pub async fn resolve(&self, spec: &AwsSpec) -> Result<Resolved> {
        let zone = &spec.placement.availability_zone;
        let (image, root_device) = match spec.ami.known_id() {
            // A launch takes IDs that cannot be described, such as `resolve:ssm:PARAMETER`.
            Some(id) if spec.block_devices.is_empty() => (id.into(), String::new()),
            _ => self.images.get(spec.ami.clone(), self.image(&spec.ami).boxed()).await?,
        };
        let subnet = self.subnet(&spec.subnet, zone).boxed();
        let (subnet, zone) = self.subnets.get((spec.subnet.clone(), zone.clone()), subnet).await?;
        let groups = self.groups(&spec.security_groups).boxed();
        let groups = self.groups.get(spec.security_groups.clone(), groups).await?;
        let is_wavelength = spec.public_ip.is_some()
            && self.wavelength.get(zone.clone(), self.is_wavelength(&zone).boxed()).await?;
        let host = spec.dedicated_host().map(|host| host.id.clone()).filter(|id| !id.is_empty());
        Ok(Resolved { image, root_device, subnet, zone, is_wavelength, groups, host })
    }

    async fn image(&self, ami: &Reference) -> Result<(String, String)> {
        let ask = match ami.known_id() {
            Some(id) => self.ec2.describe_images().image_ids(id),
            None => self.ec2.describe_images().set_filters(some(filters(ami))),
        };
        let images = ask.into_paginator().items().send().try_collect().await.map_err(from_sdk)?;
        let dated =
            images.into_iter().map(|it| (it.creation_date, it.image_id, it.root_device_name));
        let (_, id, root) = dated.max().ok_or_else(|| no_match("ami", "image"))?;
        Ok((id.unwrap_or_default(), root.unwrap_or_default()))
    }

    async fn subnet(&self, subnet: &Reference, zone: &str) -> Result<(String, String)> {
        let ask = match subnet.known_id() {
            Some(id) => self.ec2.describe_subnets().subnet_ids(id),
            None => {
                let mut filters = filters(subnet);
                filters.extend((!zone.is_empty()).then(|| exactly("availability-zone", &[zone])));
                self.ec2.describe_subnets().set_filters(some(filters))
            }
        };
        let subnets = ask.into_paginator().items().send().try_collect().await.map_err(from_sdk)?;
        let placed = subnets.into_iter().filter_map(|it| it.subnet_id.zip(it.availability_zone));
        let what = if zone.is_empty() { "subnet".into() } else { format!("subnet in {zone}") };
        placed.min().ok_or_else(|| no_match("subnet", &what))
    }

    /// One reference may match nothing: installers list groups that only some clusters have.
    async fn groups(&self, references: &[Reference]) -> Result<Vec<String>> {
        let mut ids: Vec<String> = Vec::new();
        for reference in references {
            if let Some(id) = reference.known_id() {
                ids.push(id.into());
            } else if let Some(filters) = some(filters(reference)) {
                let ask = self.ec2.describe_security_groups().set_filters(Some(filters));
                let found =
                    ask.into_paginator().items().send().try_collect().await.map_err(from_sdk)?;
                ids.extend(found.into_iter().filter_map(|group| group.group_id));
            }
        }
        if ids.is_empty() && !references.iter().all(Reference::is_empty) {
            return Err(no_match("securityGroups", "security group"));
        }
        ids.sort();
        ids.dedup();
        Ok(ids)
    }

    async fn is_wavelength(&self, zone: &str) -> Result<bool> {
        let ask = self.ec2.describe_availability_zones().zone_names(zone);
        let zones = ask.send().await.map_err(from_sdk)?.availability_zones.unwrap_or_default();
        Ok(zones.iter().any(|zone| zone.zone_type() == Some("wavelength-zone")))
    }

    /// The domains that DHCP hands out in a live instance's VPC. An empty one means bare host names.
    pub async fn domains(&self, server: &Server) -> Result<Vec<String>> {
        let Some(vpc) = server.ec2.vpc_id().filter(|_| server.is_live()) else {
            return Ok(Vec::new());
        };
        let ask = async {
            let ask = self.ec2.describe_vpcs().filters(exactly("vpc-id", &[vpc]));
            let vpcs = ask.send().await.map_err(from_sdk)?;
            let id = vpcs.vpcs().first().and_then(|vpc| vpc.dhcp_options_id());
            let Some(id) = id.filter(|id| *id != "default") else { return Ok(Vec::new()) };
            let ask = self.ec2.describe_dhcp_options().filters(exactly("dhcp-options-id", &[id]));
            let sets = ask.send().await.map_err(from_sdk)?;
            let Some(set) = sets.dhcp_options().first() else { return Ok(Vec::new()) };
            let option =
                set.dhcp_configurations().iter().find(|it| it.key() == Some("domain-name"));
            let names = option.and_then(|option| option.values().first()?.value());
            Ok(names.unwrap_or_default().split(' ').map(Into::into).collect())
        };
        self.domains.get(vpc.into(), ask.boxed()).await
    }

    pub async fn resources(&self, instance_type: &str) -> Result<Resources> {
        let ask = async {
            let ask = self.ec2.describe_instance_types().instance_types(instance_type.into());
            let reply = ask.send().await.map_err(from_sdk)?;
            let info = reply.instance_types().first();
            let info = info.ok_or_else(|| no_match("instanceType", "instance type"))?;
            let cpus = info.v_cpu_info().and_then(|cpus| cpus.default_v_cpus());
            let mib = info.memory_info().and_then(|memory| memory.size_in_mib());
            let gpus = info.gpu_info().map_or(&[][..], |info| info.gpus());
            let kinds = info.processor_info().map_or(&[][..], |it| it.supported_architectures());
            let is_arm = kinds.iter().any(|kind| kind.as_str().starts_with("arm64"));
            Ok(Resources {
                cpus: cpus.unwrap_or_default().unsigned_abs(),
                memory_bytes: mib.unwrap_or_default().unsigned_abs() << 20,
                gpus: gpus.iter().filter_map(|gpu| gpu.count()).map(i32::unsigned_abs).sum(),
                architecture: if is_arm { "arm64" } else { "amd64" }.into(),
            })
        };
        self.types.get(instance_type.into(), ask.boxed()).await
    }
}
