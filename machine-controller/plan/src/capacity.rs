//! Scaling from zero.
