//! Which records count, and that those already stored stay readable.

use machine_api::{Machine, names};
use machine_plan::{Digest, record::Record};
use serde_json::{Value, json};

use crate::{object, patched};

const FROM_A_SET: &str = r#"{"number":0,"state":{"clear":{}}}"#;
const REJECTED: &str = r#"{"uid":"a","number":1,"state":{"clear":{"rejected":{"of":"00000000000000ff","message":"no"}}}}"#;
const OPEN: &str = r#"{"uid":"a","number":2,"state":{"open":{"spec":{"kind":"K"},"notAfter":"2027-01-15T08:00:30.5Z"}},"home":{"kind":"K","cluster":"c","secrets":[{"name":"s","purpose":"credentials"},{"name":"u","namespace":"ns","purpose":"userData","optional":true}]},"checkpoint":"task-1"}"#;
const ABANDONED: &str = r#"{"uid":"a","number":2,"state":{"abandoned":{"spec":{"kind":"K"},"rejected":{"of":"00000000000000ff","message":"no"}}},"home":{"kind":"K","cluster":"c"}}"#;
const SETTLED: &str = r#"{"uid":"a","number":3,"state":{"settled":{"visibleBy":"2027-01-15T08:01:00Z","synced":"0123456789abcdef"}},"home":{"kind":"K","cluster":"c"},"checkpoint":"eu-1"}"#;
const FELL_BACK: &str = r#"{"uid":"a","number":2,"state":{"settled":{}},"fallback":{"index":1,"patch":{"spot":null}},"nodeLabels":["a/b"]}"#;

fn read(text: &str, uid: &str, rest: Value) -> Result<Option<String>, String> {
    let machine: Machine = object(
        json!({"metadata": {"uid": uid, "annotations": {names::ATTEMPT: text}}, "spec": {}}),
    );
    Ok(Record::of(&patched(&machine, &rest))?.map(|record| record.encode()))
}

fn with_id() -> Value {
    json!({"spec": {"providerID": "cloud:///1"}})
}

#[test]
fn each_stored_state_opens_whole() {
    for text in [FROM_A_SET, REJECTED, OPEN, ABANDONED, SETTLED, FELL_BACK] {
        assert_eq!(read(text, "a", json!({})), Ok(Some(text.into())));
    }
}

#[test]
fn the_stored_digest_function_has_not_changed() {
    assert_eq!(Digest::of(["a", "bc"]).to_string(), "3fafa1cf2f19a7c1");
}

#[test]
fn a_copied_manifest_s_record_is_dropped() {
    for text in [REJECTED, OPEN, ABANDONED, SETTLED] {
        assert_eq!(read(text, "copy", json!({})), Ok(None));
    }
}

#[test]
fn a_restored_backup_keeps_its_record_but_is_set_up_again() {
    let unsynced = SETTLED.replace(r#","synced":"0123456789abcdef""#, "");
    assert_eq!(read(SETTLED, "restored", with_id()), Ok(Some(unsynced)));
}

#[test]
fn a_clear_record_does_not_count_once_another_implementation_has_been_at_work() {
    assert_eq!(read(REJECTED, "a", with_id()), Ok(None));
    assert_eq!(read(FROM_A_SET, "a", json!({"status": {"providerStatus": {}}})), Ok(None));
}

#[test]
fn an_unreadable_record_is_an_error_and_not_a_clear_one() {
    for text in ["", "{}", r#"{"number":1,"state":{"later":{}}}"#] {
        assert!(read(text, "a", json!({})).is_err(), "{text}");
    }
}
