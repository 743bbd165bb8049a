//! Waits for a SandboxClass's services. If one of them exits, the operator ends the sandbox and shows that one's log.

use std::time::Duration;

use hangar_domain::companion::SandboxSettings;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout_at};

const TRY_EVERY: Duration = Duration::from_millis(100);

pub async fn await_ports(settings: &SandboxSettings) -> Result<(), Cause> {
    let seconds = settings.setup_timeout_seconds;
    let deadline = Instant::now() + Duration::from_secs(seconds);
    for (name, port) in &settings.service_ports {
        let listening = async {
            while TcpStream::connect(("localhost", *port)).await.is_err() {
                sleep(TRY_EVERY).await;
            }
        };
        timeout_at(deadline, listening).await.map_err(|_| {
            let message = format!(
                "the service {name} did not listen on port {port} within the setupTimeout of {seconds} seconds"
            );
            Cause::new(Reason::ServiceFailed, message)
        })?;
    }
    Ok(())
}
