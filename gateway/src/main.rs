use clap::Parser;

fn main() -> std::process::ExitCode {
    hangar_service::run(hangar_gateway::run(hangar_gateway::Config::parse()))
}
