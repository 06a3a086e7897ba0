//! The user data, which OpenShift's provider treats as a Go template unless its Secret says
//! otherwise.

use actuator_api::{Machine, Result, Scope};
use base64::{Engine, prelude::BASE64_STANDARD};

use crate::spec::OpenStackSpec;

/// Nova's limit, in base64. Its refusal would quote the data.
const LONGEST: usize = 65_535;

/// In base64. A fault here lies in the Secret, which can be mended, so it never fails the Machine.
pub fn encoded(spec: &OpenStackSpec, scope: &Scope, machine: &Machine) -> Result<Option<String>> {
    if spec.user_data_secret.is_none() {
        return Ok(None);
    }
    let given = scope.user_data()?;
    let keys = &given.secret().data;
    let bytes = given.for_guest();
    if keys.contains_key("postprocessor") {
        return Err(
            given.unusable("asks for a postprocessor; store Ignition in its Secret instead")
        );
    }
    let encoded = match str::from_utf8(&bytes) {
        Ok(text) if !keys.contains_key("disableTemplating") => {
            BASE64_STANDARD.encode(render(text, machine, spec).map_err(|why| given.unusable(why))?)
        }
        _ => BASE64_STANDARD.encode(bytes),
    };
    given.require_fit(encoded.len(), LONGEST, "Nova, in base64,")?;
    Ok(Some(encoded).filter(|encoded| !encoded.is_empty()))
}

#[derive(Debug, PartialEq, derive_more::Display)]
enum Unrendered {
    #[display(
        "has a template action on line {_0} that is not supported; if it is plain text, add the \
         key disableTemplating to its Secret"
    )]
    Unsupported(usize),
    #[display(
        "is over 1 MiB once its template actions are filled in; Nova takes at most {LONGEST} bytes"
    )]
    TooLong,
}

/// Fills in actions that name one text field.
fn render(template: &str, machine: &Machine, spec: &OpenStackSpec) -> Result<String, Unrendered> {
    let mut rendered = String::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once("{{") {
        let line = || {
            Unrendered::Unsupported(template[..template.len() - after.len()].split('\n').count())
        };
        let (action, after) = after.split_once("}}").ok_or_else(line)?;
        let (trims_before, trims_after) = (action.starts_with("- "), action.ends_with(" -"));
        let name = action.trim_matches(['-', ' ']).replace(".ObjectMeta.", ".");
        rendered += if trims_before { before.trim_end() } else { before };
        rendered += match name.as_str() {
            ".Machine.Name" => &machine.name,
            ".Machine.Namespace" => &machine.namespace,
            ".Machine.UID" => &machine.uid,
            ".MachineSpec.CloudName" => &spec.cloud_name,
            ".MachineSpec.Flavor" => &spec.flavor,
            ".MachineSpec.Image" => &spec.image,
            ".MachineSpec.KeyName" => &spec.key_name,
            ".MachineSpec.SshUserName" => &spec.ssh_user_name,
            ".MachineSpec.FloatingIP" => &spec.floating_ip,
            ".MachineSpec.AvailabilityZone" => &spec.availability_zone,
            // OpenShift's provider makes no token for a Machine that has a name.
            ".Token" => "",
            _ => return Err(line()),
        };
        // Each of thousands of actions may stand for a long field.
        if rendered.len() > 1 << 20 {
            return Err(Unrendered::TooLong);
        }
        rest = if trims_after { after.trim_start() } else { after };
    }
    Ok(rendered + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(template: &str) -> Result<String, usize> {
        let machine = Machine { name: "m".into(), ..Machine::default() };
        render(template, &machine, &OpenStackSpec::default()).map_err(|why| match why {
            Unrendered::Unsupported(line) => line,
            Unrendered::TooLong => panic!("{why}"),
        })
    }

    #[test]
    fn filling_in_stops_long_before_memory_runs_out() {
        let machine = Machine { name: "m".repeat(60_000), ..Machine::default() };
        let template = "{{.Machine.Name}}".repeat(100);
        assert_eq!(
            render(&template, &machine, &OpenStackSpec::default()),
            Err(Unrendered::TooLong)
        );
    }

    #[test]
    fn a_field_is_filled_in_and_any_other_action_is_refused_by_line() {
        assert_eq!(rendered("a {{.Machine.ObjectMeta.Name}} {{- .Token -}} b").unwrap(), "a mb");
        assert_eq!(rendered("a\n{{ if .Token }}"), Err(2));
        assert_eq!(rendered("{{ .Token"), Err(1));
    }

    #[test]
    fn text_outside_actions_is_kept_and_nothing_panics() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..2000 {
            let mut pieces = |from: &[&'static str]| -> String {
                (0..random.usize(..12)).map(|_| from[random.usize(..from.len())]).collect()
            };
            let plain = pieces(&["{ ", "}", "é", "\r\n", "-", ".Token"]);
            let filled = rendered(&format!("{plain}{{{{ .Machine.Name }}}}{plain}"));
            assert_eq!(filled, Ok(format!("{plain}m{plain}")));
            let any = pieces(&["{{", "}}", "é", "\n", "- ", " -", ".Token"]);
            assert!(rendered(&any).err().is_none_or(|line| line <= any.split('\n').count()));
        }
    }
}
