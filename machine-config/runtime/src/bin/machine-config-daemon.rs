use clap::Parser;
use machine_config::daemon;

fn main() -> std::process::ExitCode {
    daemon::run_in_root_if_asked()
        .unwrap_or_else(|| kit_runtime::program::run(daemon::run(daemon::Flags::parse())))
}
