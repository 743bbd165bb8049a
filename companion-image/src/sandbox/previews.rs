//! Tells the server which ports are open in the sandbox, and connects it to them when someone opens a preview.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use futures::StreamExt;
use hangar_domain::companion::SandboxSettings;
use hangar_domain::preview::Call;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};

use crate::api::Api;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Reading the tables of sockets costs the kernel about 10 ms. So they are read only when the number of sockets has
/// changed, and this often in case one was closed just as another was opened.
const READ_AT_LEAST_EVERY: Duration = Duration::from_secs(15);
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
    let (mut ports, mut reported) = (BTreeSet::new(), BTreeSet::new());
    let (mut counted, mut last_read) = (Vec::new(), Instant::now());
    loop {
        sleep(LOOK_EVERY).await;
        let counts = socket_counts(&for_both_families("sockstat"));
        if counts != counted || last_read.elapsed() >= READ_AT_LEAST_EVERY {
            (counted, last_read) = (counts, Instant::now());
            ports = listening_ports(&for_both_families("tcp"));
            ports.retain(|port| {
                *port < FIRST_EPHEMERAL_PORT && !settings.service_ports.values().any(|other| other == port)
            });
        }
        if ports != reported && api.list_ports(&ports).await.is_ok() {
            reported.clone_from(&ports);
        }
    }
}

/// Reads a file under `/proc/net`, and then its twin for IPv6.
fn for_both_families(name: &str) -> String {
    let read = |suffix| std::fs::read_to_string(format!("/proc/net/{name}{suffix}")).unwrap_or_default();
    ["", "6"].map(read).concat()
}

/// How many TCP sockets the pod has in each family. The other figures on those lines change with the whole node.
fn socket_counts(sockstat: &str) -> Vec<u32> {
    let count = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["TCP:" | "TCP6:", "inuse", count, ..] => count.parse().ok(),
        _ => None,
    };
    sockstat.lines().filter_map(count).collect()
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
    fn only_the_pods_own_tcp_sockets_are_counted() {
        let sockstat =
            "sockets: used 9\nTCP: inuse 3 orphan 0 tw 5 alloc 70 mem 2\nUDP: inuse 4 mem 1\nTCP6: inuse 1\n";
        assert_eq!(super::socket_counts(sockstat), [3, 1]);
        let _listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        assert!(super::socket_counts(&super::for_both_families("sockstat"))[0] > 0);
    }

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
