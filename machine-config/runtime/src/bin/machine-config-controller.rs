use clap::Parser;
use machine_config::controller;

fn main() -> std::process::ExitCode {
    kit_runtime::program::run(controller::run(controller::Flags::parse()))
}
