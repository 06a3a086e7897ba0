//! `kubectl machine`.

fn main() {}
