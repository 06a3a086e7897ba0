use clap::Parser;
use machine_config::daemon;

fn main() -> std::process::ExitCode {
    daemon::run_in_root_if_asked()
        .unwrap_or_else(|| machine_config::exit(daemon::run(daemon::Flags::parse())))
}
