//! The Cluster.
