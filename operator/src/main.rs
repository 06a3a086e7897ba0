use clap::Parser;
use machine_api_operator::Command;

fn main() -> std::process::ExitCode {
    let Command::Start(flags) = Command::parse();
    kit_runtime::program::run(machine_api_operator::run(flags))
}
