//! User data for a test's request.

use actuator_api::{Request, Secret, SecretBytes, SecretPurpose, UserData};

/// What the controller makes of a JoinConfig and a user's own cloud-config.
pub const MULTIPART: &str = "Content-Type: multipart/mixed; boundary=b\nMIME-Version: 1.0\n\n\
    --b\nContent-Type: text/cloud-config\n\n#cloud-config\ntimezone: UTC\n\
    --b\nContent-Type: text/x-shellscript\n\n#!/bin/sh\necho '<join> & more'\n--b--\n";

/// Replaces the request's user data with that of a Secret named `own`.
pub fn set_user_data(request: &mut Request, bytes: impl Into<Vec<u8>>) {
    set(request, "own", [(UserData::KEY, bytes.into())]);
}

/// Replaces the request's user data with what the controller made of a JoinConfig named `join`.
pub fn set_generated_user_data(request: &mut Request, bytes: impl Into<Vec<u8>>) {
    let token = b"abcdef.0123456789abcdef".into();
    set(request, "join", [(UserData::KEY, bytes.into()), (Secret::JOIN_TOKEN, token)]);
}

fn set<const N: usize>(request: &mut Request, name: &str, data: [(&str, Vec<u8>); N]) {
    let data = data.map(|(key, value)| (key.into(), SecretBytes::new(value))).into();
    let purpose = SecretPurpose::UserData;
    request.scope.secrets.retain(|secret| secret.purpose != purpose);
    request.scope.secrets.push(Secret { name: name.into(), purpose, data });
}
