//! A loopback relay for a gateway that uses TLS. Tools speak plain HTTP to the relay, which forwards it over TLS, so no
//! tool has to trust an extra certificate authority or support an HTTPS proxy.

use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use url::Url;

use super::isolation::Gateway;
use super::loopback;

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
    let address = loopback::address_of(gateway.url).context("the gateway has no host")?;
    loopback::serve(move |tool| relay(tool, connector.clone(), address.clone())).await
}

async fn relay(mut tool: TcpStream, connector: TlsConnector, address: (String, u16)) -> anyhow::Result<()> {
    let plain = loopback::connect(&tool, &address).await?;
    let mut gateway = connector.connect(ServerName::try_from(address.0)?, plain).await?;
    tokio::io::copy_bidirectional(&mut tool, &mut gateway).await.ok();
    Ok(())
}
