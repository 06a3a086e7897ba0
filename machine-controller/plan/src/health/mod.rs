//! What to do next about one MachineHealthCheck.
