//! A loopback relay for a gateway that uses TLS. Tools speak plain HTTP to the relay, which forwards it over TLS, so no
//! tool has to trust an extra certificate authority or support an HTTPS proxy.

use std::sync::Arc;

use anyhow::Context;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use url::Url;

use super::isolation::Gateway;

/// Returns the URL at which tools reach the gateway. If the gateway uses TLS, starts the relay and returns the relay's
/// URL.
pub async fn url_for_tools(gateway: &Gateway<'_>) -> anyhow::Result<Url> {
    if gateway.url.scheme() != "https" {
        return Ok(gateway.url.clone());
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(gateway.ca_pem.as_bytes()).flatten());
    let builder = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?;
    let connector = TlsConnector::from(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()));
    let (host, port) = gateway
        .url
        .host_str()
        .map(str::to_owned)
        .zip(gateway.url.port_or_known_default())
        .context("the gateway has no host")?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?).parse()?;
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((tool, _)) => drop(tokio::spawn(relay(tool, connector.clone(), host.clone(), port))),
                Err(_) => tokio::time::sleep(std::time::Duration::from_secs(1)).await,
            }
        }
    });
    Ok(url)
}

async fn relay(mut tool: TcpStream, connector: TlsConnector, host: String, port: u16) {
    let connect = async {
        let plain = TcpStream::connect((&*host, port)).await?;
        plain.set_nodelay(true).and(tool.set_nodelay(true))?;
        anyhow::Ok(connector.connect(ServerName::try_from(host.clone())?, plain).await?)
    };
    match connect.await {
        Ok(mut gateway) => drop(tokio::io::copy_bidirectional(&mut tool, &mut gateway).await),
        Err(error) => tracing::warn!("cannot reach the gateway: {error:#}"),
    }
}
