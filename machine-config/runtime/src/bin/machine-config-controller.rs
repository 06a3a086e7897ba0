use clap::Parser;
use machine_config::controller;

fn main() -> std::process::ExitCode {
    machine_config::exit(controller::run(controller::Flags::parse()))
}
