use clap::Parser;

fn main() -> std::process::ExitCode {
    hangar_service::run(hangar_server::run(hangar_server::Config::parse()))
}
