use std::process::ExitCode;

use clap::Parser;
use machine_api_operator::Command;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Command::Start(flags) = Command::parse();
    match machine_api_operator::run(flags).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
