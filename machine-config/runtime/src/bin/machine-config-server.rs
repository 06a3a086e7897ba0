use clap::Parser;
use machine_config::server;

fn main() -> std::process::ExitCode {
    machine_config::exit(server::run(server::Flags::parse()))
}
