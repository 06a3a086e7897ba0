//! User data for cloud-init.

use actuator_api::UserDataFormat;
use base64::{Engine, prelude::BASE64_STANDARD};

use super::{Installation, Start};
use crate::Digest;

/// By default a later cloud-config's lists replace an earlier one's.
const APPEND: &str = "Merge-Type: list(append)+dict(no_replace,recurse_list)+str()";

/// Whether it is of a kind that can be made to run after the user's part.
pub(in crate::join) fn can_join(text: &str) -> bool {
    text.starts_with("#!") || UserDataFormat::of(text.as_bytes()) == UserDataFormat::CloudConfig
}

/// A script and not a cloud-config, so that nothing is merged with the user's.
pub(in crate::join) fn script(installation: &Installation) -> String {
    // The user's settings are within one line of JSON, so no line of a file can be the word EOF.
    let write = |path: &str, text: &str| format!("cat >{path} <<'EOF'\n{text}EOF\n");
    let (unit, unit_text) = installation.unit;
    let mut script = String::from("#!/bin/sh\nset -e\n");
    script += &write(&format!("/etc/systemd/system/{unit}"), unit_text);
    script += "mkdir -p /etc/millwright/join\numask 077\n";
    script.extend(installation.files.iter().map(|(path, text)| write(path, text)));
    script + &format!("systemctl enable {unit}\nsystemctl start --no-block {unit}\n")
}

/// A MIME message of two parts. The user's own message is nested whole, and cloud-init walks into it.
pub(super) fn combine(own: &str, join: &str, start: Start) -> Result<String, String> {
    let first = match UserDataFormat::of(own.as_bytes()) {
        UserDataFormat::CloudConfig | UserDataFormat::CloudInitPart => part("", own),
        UserDataFormat::Mime => own.into(),
        UserDataFormat::Ignition => {
            return Err("holds an Ignition config; set spec.format to Ignition".into());
        }
        _ => {
            return Err(
                "holds nothing that cloud-init would run; begin it with #cloud-config, #! \
                        or MIME headers"
                    .into(),
            );
        }
    };
    // cloud-init runs scripts in the order of their names, and only once.
    let name = match start {
        Start::AtOnce => "zz-millwright-join",
        // The unit must be installed before a script of the user's can reboot the machine.
        Start::ThroughUnit => "00-millwright-join",
    };
    let second =
        part(&format!("Content-Disposition: attachment; filename={name}\n{APPEND}\n"), join);
    // A text cannot hold its own digest.
    let boundary = format!("millwright-{}", Digest::of([&first, &second]));
    Ok(format!(
        "Content-Type: multipart/mixed; boundary=\"{boundary}\"\nMIME-Version: 1.0\n\n\
         --{boundary}\n{first}\n--{boundary}\n{second}\n--{boundary}--\n"
    ))
}

fn part(headers: &str, text: &str) -> String {
    let type_ = match UserDataFormat::of(text.as_bytes()) {
        UserDataFormat::CloudConfig => "text/cloud-config",
        _ if text.starts_with("#!") => "text/x-shellscript",
        // cloud-init then goes by the first line.
        _ => "text/plain",
    };
    let headers = format!("Content-Type: {type_}; charset=\"utf-8\"\n{headers}");
    if text.is_ascii() {
        return format!("{headers}\n{text}");
    }
    // cloud-init garbles any other character in a part that is not encoded.
    let lines: Vec<_> =
        text.as_bytes().chunks(57).map(|line| BASE64_STANDARD.encode(line)).collect();
    format!("{headers}Content-Transfer-Encoding: base64\n\n{}", lines.join("\n"))
}
