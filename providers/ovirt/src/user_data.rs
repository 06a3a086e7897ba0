//! The two ways by which the engine takes user data to a guest.
//!
//! The engine hands a `custom_script` to Ignition if the template's OS type is RHCOS. For any other
//! Linux it appends that text to a cloud-config of its own, which only more top-level keys survive.
//! So all else for cloud-init goes on a CD-ROM, as a NoCloud seed.

use actuator_api::{
    Result, UserData, UserDataFormat,
    xml::{self, Element},
};
use serde_json::json;

/// The default of the engine's `PayloadSize`, for each file.
const LARGEST_PAYLOAD_FILE: usize = 8192;

/// The VM's `initialization` or `payloads`.
pub fn element(given: UserData<'_>, vm_id: &str, name: &str) -> Result<Element> {
    let text = given.secret().require_text(UserData::KEY);
    let text = text.map_err(|_| given.unusable("is not UTF-8, which the engine needs"))?;
    if !xml::can_carry(text) {
        return Err(given.unusable("has a control character"));
    }
    let needs_seed = match given.format() {
        UserDataFormat::CloudConfig => !can_be_appended(text),
        format => format.is_cloud_init(),
    };
    if !needs_seed {
        let initialization = Element::new("initialization").field("host_name", name);
        return Ok(initialization.field("custom_script", text));
    }
    let user_data = given.for_guest();
    given.require_fit(user_data.len(), LARGEST_PAYLOAD_FILE, "an oVirt payload")?;
    let meta_data = json!({"instance-id": vm_id, "local-hostname": name}).to_string();
    let file = |name, text: &str| Element::new("file").field("name", name).field("content", text);
    let files = Element::new("files")
        .child(file("meta-data", &meta_data))
        .child(file("user-data", &String::from_utf8_lossy(&user_data)));
    let payload = Element::new("payload").field("type", "cdrom").field("volume_id", "cidata");
    Ok(Element::new("payloads").child(payload.child(files)))
}

/// Not if it begins with `---`, `{` or an indent.
fn can_be_appended(cloud_config: &str) -> bool {
    let is_content = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    cloud_config.lines().find(is_content).is_none_or(|line| line.starts_with(char::is_alphabetic))
}
