//! The provider's binary, against moto.

mod access;
mod command_line;
mod conformance;
mod copies;
mod errors;
mod fields;
mod life;
mod requests;
mod rig;
mod scale;
