use clap::Parser;

fn main() -> std::process::ExitCode {
    kit_runtime::program::run(machine_controller::run(machine_controller::Flags::parse()))
}
