//! Providers' code as each release documented it. Nothing here runs: the check is that it compiles
//! against today's `actuator-api`. A release's folder is never edited.

// Released code cannot be mended to suit a newer lint.
#![allow(dead_code, deprecated, clippy::all)]

mod v0_1 {
    mod calls;
    mod example;
}

mod v0_2 {
    mod calls;
    mod example;
}
