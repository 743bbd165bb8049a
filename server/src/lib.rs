//! Hangar's server. It has no Kubernetes access and no forge or model credential.

mod companion;
mod problem;
mod web;

use std::net::SocketAddr;

use hangar_service::{Service, listen};
use hangar_store::app::AppStore;

/// Hangar's web server and companion API.
#[derive(Clone, clap::Parser)]
#[command(version)]
pub struct Config {
    /// Postgres, as hangar_app.
    #[arg(long, env = "HANGAR_DATABASE_URL", hide_env_values = true)]
    database_url: String,
    /// For people.
    #[arg(long, env = "HANGAR_LISTEN", default_value = "0.0.0.0:8080")]
    listen: SocketAddr,
    /// For companions. Sandboxes can reach this port and no other of the server's.
    #[arg(long, env = "HANGAR_COMPANION_LISTEN", default_value = "0.0.0.0:8081")]
    companion_listen: SocketAddr,
    /// For probes and metrics.
    #[arg(long, env = "HANGAR_OPS_LISTEN", default_value = "0.0.0.0:9090")]
    ops_listen: SocketAddr,
    /// Lets whoever reaches the server sign in as anyone, for use behind something that authenticates.
    #[arg(long, env = "HANGAR_TRUSTED_LOGIN", value_parser = ["anyone-can-sign-in-as-anyone"])]
    trusted_login: Option<String>,
    /// Allows trusted login on an address other than loopback.
    #[arg(long, env = "HANGAR_TRUSTED_LOGIN_BEYOND_LOOPBACK")]
    trusted_login_beyond_loopback: bool,
}

pub async fn run(config: Config) -> anyhow::Result<()> {
    let trusted_login = config.trusted_login.is_some();
    anyhow::ensure!(
        !trusted_login || config.listen.ip().is_loopback() || config.trusted_login_beyond_loopback,
        "trusted login on {} also takes HANGAR_TRUSTED_LOGIN_BEYOND_LOOPBACK=true",
        config.listen
    );
    let service = Service::start(config.ops_listen).await?;
    let store = AppStore::connect(&config.database_url).await?;
    let web = service
        .serve(listen(config.listen).await?, web::routes(web::Web { store: store.clone(), trusted_login }));
    let companions =
        service.serve(listen(config.companion_listen).await?, companion::routes(store, &service));
    service.set_ready();
    tokio::try_join!(web, companions)?;
    Ok(())
}
