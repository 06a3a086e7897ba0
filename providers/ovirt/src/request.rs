//! From a spec to the body that makes its VM. Pure.

use actuator_api::{Call, xml::Element};

use crate::{
    catalogue::Parts,
    marks::{self, Mark},
    spec::{Format, OvirtSpec, VmType},
};

/// A reference to something by its ID.
pub fn link(kind: &'static str, id: &str) -> Element {
    Element::new(kind).attribute("id", id)
}

fn given(kind: &'static str, id: &str) -> Option<Element> {
    (!id.is_empty()).then(|| link(kind, id))
}

fn bytes(mib: u32) -> Option<u64> {
    (mib > 0).then(|| u64::from(mib) << 20)
}

pub fn vm(call: &Call<OvirtSpec>, id: &str, parts: &Parts, user_data: Element) -> Element {
    let spec = &call.spec;
    let name = &call.machine.name;
    let is_fast = spec.is_high_performance();
    let vm_type = match spec.vm_type {
        Some(VmType::Desktop) => "desktop",
        Some(VmType::HighPerformance) => "high_performance",
        Some(VmType::Server) | None => "server",
    };
    let topology = spec.cpu.map(|cpu| {
        let topology = Element::new("topology").field("sockets", cpu.sockets);
        topology.field("cores", cpu.cores).field("threads", cpu.threads)
    });
    let cpu = (topology.is_some() || is_fast).then(|| {
        Element::new("cpu").children(topology).fields("mode", is_fast.then_some("host_passthrough"))
    });
    let guaranteed = bytes(spec.guaranteed_memory_mb);
    let memory_policy = (guaranteed.is_some() || is_fast).then(|| {
        let policy = Element::new("memory_policy").fields("guaranteed", guaranteed);
        policy.fields("ballooning", is_fast.then_some(false))
    });
    let hosts = Element::new("hosts").children(parts.host_ids.iter().map(|id| link("host", id)));
    let placement = Element::new("placement_policy")
        .field("affinity", if is_fast { "user_migratable" } else { "migratable" })
        .children((!parts.host_ids.is_empty()).then_some(hosts));
    let huge_pages = (spec.hugepages > 0).then(|| {
        let size = Element::new("custom_property").field("name", "hugepages");
        Element::new("custom_properties").child(size.field("value", spec.hugepages))
    });
    let disks = (1..).zip(&parts.disk_ids).map(|(number, source)| {
        let disk = disk(spec, source).field("alias", marks::disk_alias(name, number, id));
        Element::new("disk_attachment").child(disk)
    });
    link("vm", id)
        .field("name", name)
        .field("comment", Mark::of(call).write("", id))
        .field("type", vm_type)
        .child(link("cluster", &spec.cluster_id))
        .child(link("template", &parts.template_id))
        .children(given("instance_type", &spec.instance_type_id))
        .children(cpu)
        .fields("memory", bytes(spec.memory_mb))
        .children(memory_policy)
        .child(placement)
        .children(huge_pages)
        .fields("soundcard_enabled", is_fast.then_some(false))
        .children(is_fast.then(|| Element::new("console").field("enabled", true)))
        .child(user_data)
        .child(Element::new("disk_attachments").children(disks))
}

fn disk(spec: &OvirtSpec, source: &str) -> Element {
    // Once a request names a template's disk, the engine wants a layer's format spelt out.
    let layer = (!spec.copies_disks()).then_some(Format::Cow);
    let format = spec.format.or(layer).map(|it| if it == Format::Raw { "raw" } else { "cow" });
    let domain = given("storage_domain", &spec.storage_domain_id);
    link("disk", source)
        .fields("format", format)
        .fields("sparse", spec.sparse.or(layer.map(|_| true)))
        .children(domain.map(|domain| Element::new("storage_domains").child(domain)))
}
