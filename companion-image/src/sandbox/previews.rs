//! Tells the server which ports are open in the sandbox, and connects it to them when someone opens a preview.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use futures::StreamExt;
use hangar_domain::companion::SandboxSettings;
use hangar_domain::preview::Call;
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::api::Api;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: usize = 256;
/// The kernel hands out the ports from here on to programs that ask for any, such as tests.
const FIRST_EPHEMERAL_PORT: u16 = 32768;

pub async fn serve(api: &Api, settings: &SandboxSettings) -> Infallible {
    let calls = futures::stream::repeat(()).then(|()| next_calls(api)).flat_map(futures::stream::iter);
    let answering = calls.for_each_concurrent(MAX_CONNECTIONS, async |call| {
        if let Err(error) = answer(api, call).await {
            tracing::debug!("a preview's connection ended: {error:#}");
        }
    });
    tokio::join!(report_ports(api, settings), answering).0
}

async fn next_calls(api: &Api) -> Vec<Call> {
    let calls = api.take_calls().await;
    if calls.is_err() {
        sleep(RETRY_AFTER).await;
    }
    calls.unwrap_or_default()
}

async fn answer(api: &Api, call: Call) -> anyhow::Result<()> {
    let local = TcpStream::connect(("localhost", call.port)).await;
    let response = api.answer_call(call, local.is_ok()).await?;
    let mut local = local?;
    local.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut response.upgrade().await?, &mut local).await?;
    Ok(())
}

async fn report_ports(api: &Api, settings: &SandboxSettings) -> Infallible {
    let mut reported = BTreeSet::new();
    loop {
        sleep(LOOK_EVERY).await;
        let tables = ["/proc/net/tcp", "/proc/net/tcp6"]
            .map(|table| std::fs::read_to_string(table).unwrap_or_default());
        let mut ports = listening_ports(&tables.concat());
        ports.retain(|port| {
            *port < FIRST_EPHEMERAL_PORT && !settings.service_ports.values().any(|other| other == port)
        });
        if ports != reported && api.list_ports(&ports).await.is_ok() {
            reported = ports;
        }
    }
}

fn listening_ports(table: &str) -> BTreeSet<u16> {
    const LISTENING: &str = "0A";
    let port = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, LISTENING, ..] => u16::from_str_radix(local.rsplit(':').next()?, 16).ok(),
        _ => None,
    };
    table.lines().filter_map(port).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_listeners_port_is_found_and_a_clients_is_not() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let ports = super::listening_ports(&std::fs::read_to_string("/proc/net/tcp").unwrap());
        let found = [listener.local_addr(), client.local_addr()]
            .map(|address| ports.contains(&address.unwrap().port()));
        assert_eq!(found, [true, false]);
    }
}
