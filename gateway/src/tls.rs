//! TLS on the port that sandboxes use.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::serve::Listener;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::server::TlsStream;

use crate::CONNECT_TIMEOUT;

const RELOAD_AFTER: Duration = Duration::from_secs(60);

/// Wraps a TCP listener in TLS, and periodically reloads the certificate from disk.
pub struct TlsListener<L> {
    plain: L,
    folder: PathBuf,
    acceptor: TlsAcceptor,
    loaded: Instant,
    /// The handshakes in progress. They run concurrently, so that a stalled client does not block other clients.
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

fn load(folder: &Path) -> anyhow::Result<TlsAcceptor> {
    let read = || {
        let chain = CertificateDer::pem_file_iter(folder.join("tls.crt"))?.collect::<Result<_, _>>()?;
        let builder = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?;
        anyhow::Ok(
            builder
                .with_no_client_auth()
                .with_single_cert(chain, PrivateKeyDer::from_pem_file(folder.join("tls.key"))?)?,
        )
    };
    Ok(Arc::new(read().with_context(|| format!("cannot use tls.crt and tls.key in {}", folder.display()))?)
        .into())
}

impl<L> TlsListener<L> {
    pub fn new(plain: L, folder: &Path) -> anyhow::Result<Self> {
        Ok(Self {
            plain,
            folder: folder.into(),
            acceptor: load(folder)?,
            loaded: Instant::now(),
            handshakes: JoinSet::new(),
        })
    }

    /// Returns the acceptor, after reloading the certificate if that is due. A failed reload keeps the old certificate.
    fn current(&mut self) -> &TlsAcceptor {
        if self.loaded.elapsed() > RELOAD_AFTER {
            self.loaded = Instant::now();
            match load(&self.folder) {
                Ok(acceptor) => self.acceptor = acceptor,
                Err(error) => tracing::warn!("keeps its old certificate: {error:#}"),
            }
        }
        &self.acceptor
    }
}

impl<L: Listener<Io = TcpStream, Addr = SocketAddr>> Listener for TlsListener<L> {
    type Addr = SocketAddr;
    type Io = TlsStream<TcpStream>;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, address) = self.plain.accept() => {
                    let handshake = timeout(CONNECT_TIMEOUT, self.current().accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, address)) });
                }
                Some(ended) = self.handshakes.join_next() => if let Ok(Some(accepted)) = ended {
                    return accepted;
                }
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.plain.local_addr()
    }
}
