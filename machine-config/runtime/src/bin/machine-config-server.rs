use clap::Parser;
use machine_config::server;

fn main() -> std::process::ExitCode {
    kit_runtime::program::run(server::run(server::Flags::parse()))
}
