//! Update and SetPower.

use actuator_api::{ErrorKind, Instance, Power, Result};
use virt::{error::ErrorNumber::OperationInvalid, sys};

use super::{
    errors::Answer,
    site::{Guest, Site},
};
use crate::marks;

/// Adopts the domain, and mends `autostart`.
pub fn update(site: &Site<'_>, mut guest: Guest) -> Result<Instance> {
    let (Guest { handle, definition }, mark) = (&mut guest, site.mark());
    if definition.mark.as_ref() != Some(&mark) {
        let live = if definition.is_active { sys::VIR_DOMAIN_AFFECT_LIVE } else { 0 };
        let stored =
            if handle.is_persistent().typed()? { sys::VIR_DOMAIN_AFFECT_CONFIG } else { 0 };
        let kind = sys::VIR_DOMAIN_METADATA_ELEMENT.cast_signed();
        let xml = mark.bare(&definition.uuid).to_string();
        let (prefix, namespace) = (Some("millwright"), Some(marks::NAMESPACE));
        handle.set_metadata(kind, Some(&xml), prefix, namespace, live | stored).typed()?;
        definition.mark = Some(mark);
    }
    if handle.get_autostart().typed()? != site.call.spec.autostart {
        handle.set_autostart(site.call.spec.autostart).typed()?;
    }
    site.report(&guest)
}

/// Off is at once, as fencing needs. libvirt answers only when the process has ended.
pub fn set_power(site: &Site<'_>, guest: Guest, power: Power) -> Result<Instance> {
    match (power, guest.definition.is_active) {
        (Power::On, false) => drop(guest.handle.create().typed()?),
        (Power::Off, true) => drop(guest.handle.destroy().unless(OperationInvalid)?),
        _ => return site.report(&guest),
    }
    let gone = || ErrorKind::Unavailable.because("the domain has just gone");
    site.report(&Guest::read(guest.handle)?.ok_or_else(gone)?)
}
