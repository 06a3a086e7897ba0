//! Orphans.
