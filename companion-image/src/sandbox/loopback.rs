//! What the sandbox's two relays to the gateway share.

use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use url::Url;

pub fn address_of(url: &Url) -> Option<(String, u16)> {
    url.host_str().map(str::to_owned).zip(url.port_or_known_default())
}

/// Listens on a free port, hands each connection to `relay` from now on, and returns the listener's URL.
pub async fn serve<F>(relay: impl Fn(TcpStream) -> F + Send + 'static) -> anyhow::Result<Url>
where
    F: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?).parse()?;
    tokio::spawn(async move {
        loop {
            let Ok((tool, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            };
            let relaying = relay(tool);
            tokio::spawn(async move {
                if let Err(error) = relaying.await {
                    tracing::warn!("cannot reach the gateway: {error:#}");
                }
            });
        }
    });
    Ok(url)
}

/// Connects to the gateway for `tool`. Neither connection delays small writes.
pub async fn connect(tool: &TcpStream, (host, port): &(String, u16)) -> std::io::Result<TcpStream> {
    let gateway = TcpStream::connect((&**host, *port)).await?;
    gateway.set_nodelay(true).and(tool.set_nodelay(true))?;
    Ok(gateway)
}
