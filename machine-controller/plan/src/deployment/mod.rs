//! What to do next about one MachineDeployment.
