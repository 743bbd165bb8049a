//! Checks that the cluster enforces the sandbox's NetworkPolicy. Many clusters accept a policy and do not enforce it.

use std::time::Duration;

use futures::future::join_all;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use url::Url;

/// Some network plugins apply a policy a moment after the pod has started.
const ENFORCEMENT_DELAY: Duration = Duration::from_secs(10);
const GATEWAY_TIMEOUT: Duration = Duration::from_secs(120);
const PING_TIMEOUT: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(200);
const MIN_CANARY_TIMEOUT: Duration = Duration::from_millis(300);
/// The canary port is tried several times, so that a lost packet is not mistaken for an enforced policy.
const CANARY_ATTEMPTS: u32 = 3;

pub struct Gateway<'a> {
    pub url: &'a Url,
    pub canary_port: u16,
    /// The gateway's certificate authority, as PEM. Empty if the gateway does not use TLS.
    pub ca_pem: &'a str,
}

impl Gateway<'_> {
    /// Implements `--check-isolation`: fails if the canary port or the Kubernetes API can be reached.
    pub async fn prove_isolation(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            is_enforced(self).await?,
            "the canary port answered, so this cluster does not enforce NetworkPolicy"
        );
        let api = (
            std::env::var("KUBERNETES_SERVICE_HOST")?,
            std::env::var("KUBERNETES_SERVICE_PORT")?.parse::<u16>()?,
        );
        anyhow::ensure!(
            !matches!(timeout(PING_TIMEOUT, TcpStream::connect(api)).await, Ok(Ok(_))),
            "the Kubernetes API answered"
        );
        Ok(())
    }
}

pub async fn is_enforced(gateway: &Gateway<'_>) -> Result<bool, Cause> {
    let started = Instant::now();
    let mut first_breach = None;
    loop {
        match probe(gateway).await {
            Ok(true) => return Ok(true),
            Ok(false) if first_breach.get_or_insert_with(Instant::now).elapsed() > ENFORCEMENT_DELAY => {
                return Ok(false);
            }
            Err(error) if started.elapsed() > GATEWAY_TIMEOUT => {
                let message =
                    format!("the sandbox cannot reach the gateway: {:#}", anyhow::Error::new(error));
                return Err(Cause::new(Reason::GatewayUnreachable, message));
            }
            _ => sleep(PAUSE).await,
        }
    }
}

/// Returns true if the canary port is blocked. The canary is a port of the gateway itself, and the gateway is pinged
/// before and after, so an outage is not mistaken for an enforced policy.
async fn probe(&Gateway { url: gateway, canary_port, ca_pem }: &Gateway<'_>) -> reqwest::Result<bool> {
    let trusted = reqwest::Certificate::from_pem_bundle(ca_pem.as_bytes())?;
    let http = crate::api::sandbox_client()
        .tls_certs_only(trusted)
        .pool_max_idle_per_host(0)
        .timeout(PING_TIMEOUT)
        .build()?;
    let ping = async || {
        let (started, url) = (Instant::now(), format!("{}/ping", gateway.as_str().trim_end_matches('/')));
        http.get(url).send().await?.error_for_status().map(|_| started.elapsed())
    };
    let canary_timeout = MIN_CANARY_TIMEOUT.max(ping().await? * 4);
    let try_canary = async |number| {
        sleep(canary_timeout / 10 * number).await;
        let canary = (gateway.host_str().unwrap_or_default(), canary_port);
        matches!(timeout(canary_timeout, TcpStream::connect(canary)).await, Ok(Ok(_)))
    };
    let answered = join_all((0..CANARY_ATTEMPTS).map(try_canary)).await.contains(&true);
    ping().await?;
    Ok(!answered)
}
