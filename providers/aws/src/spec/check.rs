//! What is wrong with a spec, beyond its types.

use actuator_api::{Context, Problems};

use super::{
    Affinity, AwsSpec, CLASSIC, DedicatedHost, Ebs, Market, NETWORK, Reference, Tag, Tenancy, given,
};
use crate::{checkpoint::region_of, platform::Platform, tags};

pub fn all(spec: &AwsSpec, context: &Context, problems: &mut Problems) {
    location(spec, context, problems);
    references(spec, problems);
    block_devices(spec, problems);
    market(spec, problems);
    placement_group(spec, problems);
    host(spec, problems);
    user_tags("tags", &spec.tags, problems);
    if spec.cpu_options.as_ref().is_some_and(|options| options.confidential_compute.is_none()) {
        problems.error("cpuOptions", "is empty; set confidentialCompute, or leave it out");
    }
    for (index, balancer) in spec.load_balancers.iter().enumerate() {
        if ![CLASSIC, NETWORK].contains(&balancer.kind.as_str()) {
            let why = "is neither classic nor network, so the load balancer is passed over";
            problems.warn(format!("loadBalancers[{index}].type"), why);
        } else if balancer.name.is_empty() {
            problems.error(format!("loadBalancers[{index}].name"), "is required");
        }
    }
}

/// Whether the text can go into an endpoint's host name without changing its domain.
pub fn is_host_label(text: &str) -> bool {
    (1..64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

fn is_id(text: &str, prefix: &str, lengths: &[usize]) -> bool {
    text.strip_prefix(prefix).is_some_and(|digits| {
        lengths.contains(&digits.len())
            && digits.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'))
    })
}

fn location(spec: &AwsSpec, context: &Context, problems: &mut Problems) {
    const PATH: &str = "placement.region";
    let (region, zone) = (&spec.placement.region, &spec.placement.availability_zone);
    let no_region = || format!("{region:?} is not the name of a region, such as us-east-1");
    if region.is_empty() {
        if context.cluster_id.as_str().is_empty() {
            problems.warn(PATH, "is missing, so the cluster's Infrastructure must give it");
        } else if Platform::of(context).is_ok() {
            problems.error(PATH, "is required, since the cluster's Infrastructure gives none");
        }
    } else if !is_host_label(region) {
        problems.error(PATH, no_region());
    } else if region_of(region) != Some(region) {
        problems.warn(PATH, no_region());
    } else if !zone.is_empty() && region_of(zone) != Some(region) {
        problems.warn("placement.availabilityZone", format!("{zone:?} is not in {region}"));
    }
}

fn references(spec: &AwsSpec, problems: &mut Problems) {
    if spec.ami.is_empty() {
        problems.error("ami", "is required; give its id, arn or filters");
    }
    reference("ami", &spec.ami, "image", problems);
    if spec.subnet.is_empty() {
        problems.warn("subnet", "is missing, so the instance may land outside the cluster's VPC");
    }
    reference("subnet", &spec.subnet, "subnet", problems);
    if spec.security_groups.iter().all(Reference::is_empty) {
        problems.warn("securityGroups", "names none, so the VPC's default group applies");
    }
    for (index, group) in spec.security_groups.iter().enumerate() {
        reference(&format!("securityGroups[{index}]"), group, "security-group", problems);
    }
    match &spec.iam_instance_profile {
        Some(profile) => id_or_arn("iamInstanceProfile", profile, problems),
        None => {
            problems.warn("iamInstanceProfile", "is missing, so the Node may be unable to join")
        }
    }
}

fn reference(path: &str, reference: &Reference, kind: &str, problems: &mut Problems) {
    let (has_id, has_filters) = (given(&reference.id).is_some(), !reference.filters.is_empty());
    if let Some(arn) = given(&reference.arn) {
        if has_id || has_filters {
            problems.warn(format!("{path}.arn"), "has no effect beside an id or filters");
        } else if !arn.starts_with("arn:") || !arn.contains(&format!(":{kind}/")) {
            problems.error(format!("{path}.arn"), format!("must be arn:…:{kind}/ID"));
        }
    }
    if has_id && has_filters {
        problems.warn(format!("{path}.filters"), "have no effect beside an id");
    } else if let Some(index) = reference.filters.iter().position(|filter| filter.name.is_empty()) {
        problems.error(format!("{path}.filters[{index}].name"), "is required");
    }
}

fn id_or_arn(path: &str, reference: &Reference, problems: &mut Problems) {
    if !reference.filters.is_empty() {
        problems.warn(format!("{path}.filters"), "have no effect here; give an id or arn");
    }
    if given(&reference.id).and(given(&reference.arn)).is_some() {
        problems.warn(format!("{path}.arn"), "has no effect beside an id");
    }
}

fn block_devices(spec: &AwsSpec, problems: &mut Problems) {
    let mut has_root = false;
    for (index, device) in spec.block_devices.iter().enumerate() {
        let path = format!("blockDevices[{index}]");
        for (field, value) in
            [("noDevice", &device.no_device), ("virtualName", &device.virtual_name)]
        {
            if value.is_some() {
                problems.warn(format!("{path}.{field}"), "has no effect; only ebs is mapped");
            }
        }
        let Some(ebs) = &device.ebs else {
            problems.warn(path, "has no ebs, so it is passed over");
            continue;
        };
        if given(&device.device_name).is_none() && std::mem::replace(&mut has_root, true) {
            let why = "is required, since an earlier device is the root volume";
            problems.error(format!("{path}.deviceName"), why);
        }
        volume(&format!("{path}.ebs"), ebs, problems);
    }
}

fn volume(path: &str, ebs: &Ebs, problems: &mut Problems) {
    id_or_arn(&format!("{path}.kmsKey"), &ebs.kms_key, problems);
    if ebs.delete_on_termination == Some(false) {
        let why = "has no effect: the volume is deleted with the instance";
        problems.warn(format!("{path}.deleteOnTermination"), why);
    }
    if ebs.iops > Some(0) && !ebs.takes_iops() {
        problems.warn(format!("{path}.iops"), "has no effect unless volumeType is io1, io2 or gp3");
    }
    let path = format!("{path}.throughputMib");
    match (ebs.throughput_mib, given(&ebs.volume_type)) {
        (None, _) | (Some(125..=2000), Some("gp3")) => {}
        (Some(value), Some("gp3")) => problems.error(path, format!("is {value}, not 125 to 2000")),
        (Some(_), Some(_)) => problems.error(path, "is only for volumeType gp3"),
        (Some(_), None) => problems.warn(path, "has no effect unless volumeType is gp3"),
    }
}

fn market(spec: &AwsSpec, problems: &mut Problems) {
    const PATH: &str = "capacityReservationId";
    if spec.spot_market_options.is_some() && spec.market() != Market::Spot {
        problems.error("marketType", "must be Spot, or left out, beside spotMarketOptions");
    }
    match (spec.capacity_reservation_id.as_str(), spec.market()) {
        ("", Market::CapacityBlock) => problems.error(PATH, "is required for a CapacityBlock"),
        ("", _) => {}
        (_, Market::Spot) => problems.error(PATH, "cannot be used for a spot instance"),
        (id, _) if is_id(id, "cr-", &[17]) => {}
        _ => problems.error(PATH, "must be cr- and 17 lower-case hexadecimal digits"),
    }
}

fn placement_group(spec: &AwsSpec, problems: &mut Problems) {
    const PATH: &str = "placementGroupPartition";
    let has_group = !spec.placement_group_name.is_empty();
    match spec.placement_group_partition {
        Some(_) if !has_group => problems.error(PATH, "needs a placementGroupName"),
        None | Some(1..=7) => {}
        Some(value) => problems.error(PATH, format!("is {value}, not 1 to 7")),
    }
    if has_group && spec.placement.host.is_some() {
        problems.warn("placementGroupName", "has no effect beside placement.host");
    }
}

fn host(spec: &AwsSpec, problems: &mut Problems) {
    let Some(host) = &spec.placement.host else { return };
    if spec.placement.tenancy != Some(Tenancy::Host) {
        problems.error("placement.host", "needs placement.tenancy to be host");
    }
    match host.affinity {
        None => problems.error("placement.host.affinity", "must be AnyAvailable or DedicatedHost"),
        Some(Affinity::AnyAvailable) if spec.allocates_host() => {
            problems.error("placement.host.affinity", "must be DedicatedHost for a Dynamic host");
        }
        Some(Affinity::DedicatedHost) if host.dedicated_host.is_none() => {
            problems.error("placement.host.dedicatedHost", "is required for this affinity");
        }
        Some(_) => {}
    }
    if let Some(dedicated) = &host.dedicated_host {
        dedicated_host(dedicated, spec.allocates_host(), problems);
    }
}

fn dedicated_host(host: &DedicatedHost, is_dynamic: bool, problems: &mut Problems) {
    let at = |field| format!("placement.host.dedicatedHost.{field}");
    if is_dynamic && !host.id.is_empty() {
        problems.error(at("allocationStrategy"), "cannot be Dynamic beside an id");
    } else if !is_dynamic && !is_id(&host.id, "h-", &[8, 17]) {
        problems.error(at("id"), "must be h- and 8 or 17 lower-case hexadecimal digits");
    }
    let Some(dynamic) = &host.dynamic_host_allocation else { return };
    if !is_dynamic {
        problems.error(at("dynamicHostAllocation"), "needs allocationStrategy to be Dynamic");
    } else if !(1..=tags::MOST).contains(&dynamic.tags.len()) {
        problems.error(at("dynamicHostAllocation.tags"), "must have from 1 to 50 tags");
    }
    user_tags(&at("dynamicHostAllocation.tags"), &dynamic.tags, problems);
}

fn user_tags(path: &str, all: &[Tag], problems: &mut Problems) {
    let mut names = std::collections::BTreeSet::new();
    for (index, tag) in all.iter().enumerate() {
        let at = |field| format!("{path}[{index}].{field}");
        if tags::is_reserved(&tag.name) {
            problems.note(at("name"), "is the provider's to set, so this tag is passed over");
        } else if !names.insert(&tag.name) {
            problems.warn(at("name"), "is given twice; the first value counts");
        } else if !(1..=128).contains(&tag.name.chars().count()) || tag.name.starts_with("aws:") {
            problems.error(at("name"), "must have 1 to 128 characters, and not begin with aws:");
        } else if tag.value.chars().count() > 256 {
            problems.error(at("value"), "must have at most 256 characters");
        }
    }
    if names.len() + 3 > tags::MOST {
        problems.warn(path, "EC2 allows 50 tags, of which the provider needs 3");
    }
}
