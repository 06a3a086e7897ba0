//! Reading files. The expected scalars, keys and merges are what kubectl 1.34 makes of them.

use actuator_api::manifest::{self, MAX_FILE_BYTES};
use serde_json::{Value, json};

fn parse(text: impl AsRef<[u8]>) -> Value {
    manifest::parse(text.as_ref()).unwrap().into()
}

fn error(text: impl AsRef<[u8]>) -> String {
    manifest::parse(text.as_ref()).unwrap_err().to_string()
}

#[test]
fn scalars_follow_yaml_1_1() {
    for (yaml, expected) in [
        ("0644, 0o644, -0644, 007, 089", json!([420, 420, -420, 7, 89])),
        ("0x1f, 0X1F, 0b11, 1_000, +5", json!([31, 31, 3, 1000, 5])),
        ("1e3, 2.0, 1.5, .5, 12e03", json!([1000, 2, 1.5, 0.5, 12000])),
        ("yes, No, ON, off, y, N", json!([true, false, true, false, true, false])),
        ("~, Null, nULL, tRUE, 'yes'", json!([null, null, "nULL", "tRUE", "yes"])),
        ("2001-01-01, 1:30, inf, 1e999", json!(["2001-01-01", "1:30", "inf", "1e999"])),
        ("!!str 5, !!int '5', !Ref a, !!binary aGk=", json!(["5", 5, "a", "hi"])),
    ] {
        assert_eq!(parse(format!("v: [{yaml}]"))[0]["v"], expected, "{yaml}");
    }
}

#[test]
fn keys_are_scalars_made_text_and_the_last_wins() {
    assert_eq!(
        parse("{1: a, true: b, yes: c, 0644: d, 1.5: e, 'on': f}"),
        json!([{"1": "a", "true": "c", "420": "d", "1.5": "e", "on": "f"}])
    );
}

#[test]
fn anchors_and_merge_keys_are_followed() {
    for (yaml, expected) in [
        ("*b", json!({"a": 1, "c": 2})),
        ("{<<: *b, a: 9}", json!({"a": 9, "c": 2})),
        ("{a: 9, <<: *b}", json!({"a": 1, "c": 2})),
        ("{<<: [{a: 9}, *b]}", json!({"a": 9, "c": 2})),
        ("{'<<': 1}", json!({"<<": 1})),
    ] {
        assert_eq!(parse(format!("b: &b {{a: 1, c: 2}}\nv: {yaml}"))[0]["v"], expected, "{yaml}");
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "a: |\n  é\n  x\n---\nb:\n";
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{clean}").encode_utf16().flat_map(unit).collect::<Vec<u8>>()
    };
    for bytes in [
        clean.into(),
        clean.replace('\n', "\r\n").into(),
        format!("\u{feff}{clean}").into(),
        clean.replace("---", "\u{feff}---").into(),
        clean.replace("b:", "\u{feff}b:").into(),
        format!("# note\n---\n---\n{clean}...\n---\n# end").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        r#"{"a": "é\nx\n"}{"b": null}"#.into(),
        "\u{feff}{\"a\":\t\"\\u00e9\\nx\\n\"}\r\n\u{feff}{\"b\": null}\r\n".into(),
        "{\"a\": \"é\\nx\\n\"}\n---\nb:".into(),
    ] {
        assert_eq!(parse(&bytes), json!([{"a": "é\nx\n"}, {"b": null}]), "{bytes:?}");
    }
    assert_eq!(parse(""), json!([]));
}

#[test]
fn lists_are_opened() {
    assert_eq!(
        parse("kind: List\nitems: [{a: 1}, {kind: List, items: [{b: 2}]}]"),
        json!([{"a": 1}, {"b": 2}])
    );
    assert_eq!(parse("kind: List\nitems:"), json!([]));
    assert_eq!(parse("kind: AllowList"), json!([{"kind": "AllowList"}]));
    assert_eq!(
        parse("{apiVersion: v, kind: MachineList, items: [{}]}"),
        json!([{"apiVersion": "v", "kind": "Machine"}])
    );
}

#[test]
fn an_error_gives_the_line_and_none_of_the_text() {
    for second_line in [
        "k: hunter22: x",
        "k: \"hunter22",
        "k: \"hunter22\\q\"",
        "k: [hunter22}",
        "k: *hunter22",
        "k: &hunter22 [*hunter22]",
        "k: @hunter22",
        "k: !!int hunter22",
        "k: !!binary hunter22!",
        "k: !hunter22!x y",
        "k: {{ hunter22 }}",
        "k: .inf",
        "<<: hunter22",
        "~: hunter22",
        "k: hunter22\0",
        "--- hunter22",
        "--- {items: hunter22}",
    ] {
        let error = error(format!("a: 1\n{second_line}"));
        assert!(
            error.starts_with("line 2: ") && !error.contains("hunter"),
            "{second_line}: {error}"
        );
    }
    assert_eq!(error("{}\n{}\n{\"a\":\n\"hunter22\" 1}"), "line 4: expected `,` or `}`");
    assert_eq!(error("{\n// note\n\"a\": 1, \"b\": c: d}"), "line 2: JSON has no comments");
    assert_eq!(error("{}\n\n[1]"), "line 3: expected an object with apiVersion and kind");
    assert_eq!(error(b"a: 1\nb: caf\xe9"), "line 2: is not UTF-8 text; save the file as UTF-8");
}

#[test]
fn depth_has_one_limit_in_every_notation() {
    let notations: [fn(usize) -> String; 4] = [
        |n| format!("{}1{}", "{\"a\":".repeat(n), "}".repeat(n)),
        |n| format!("a: {}{}", "[".repeat(n - 1), "]".repeat(n - 1)),
        |n| format!("a:\n{}1", "- ".repeat(n - 1)),
        |n| format!("a: &a {}{}\nb: [*a]", "[".repeat(n - 2), "]".repeat(n - 2)),
    ];
    for nested in notations {
        parse(nested(64));
        for depth in [65, 200, 200_000] {
            let error = error(nested(depth));
            assert!(error.ends_with("is nested more than 64 levels deep"), "{error}");
        }
    }
}

#[test]
fn size_is_limited_before_and_after_aliases() {
    assert_eq!(error(vec![b'{'; MAX_FILE_BYTES + 1]), "is larger than 16 MiB");
    let doubling = (1..40).map(|n| format!("k{n}: &k{n} [*k{0}, *k{0}]\n", n - 1));
    let error = error(format!("k0: &k0 {}\n{}", "x".repeat(1000), doubling.collect::<String>()));
    assert!(error.ends_with("aliases expand to over 64 MiB"), "{error}");
}

#[test]
fn any_jumble_is_read_or_refused_with_a_line() {
    let pieces: Vec<&str> =
        "a|: |\n|  |- |[|]|{|}|,|&a |*a|<<|---|\"|'|!!int |0x|é|\u{feff}|\r|? |#|items|{}|>"
            .split('|')
            .collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let text: String =
            (0..random.usize(..12)).map(|_| *random.choice(&pieces).unwrap()).collect();
        match manifest::parse(text.as_bytes()) {
            Ok(objects) => assert!(objects.iter().all(Value::is_object), "{text:?}"),
            Err(error) => assert!(error.to_string().starts_with("line "), "{text:?}: {error}"),
        }
    }
}

#[test]
fn no_key_makes_json_read_a_string_as_more_json() {
    let object = json!({"a": {"$serde_json::private::RawValue": "[1]"}});
    assert_eq!(parse(object.to_string()), json!([object]));
}
