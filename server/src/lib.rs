//! Hangar's server. It has no Kubernetes access and no forge or model credential.

// Clap's derive emits an `allow` for a whole group of lints, which conflicts with `forbid`. So `config` uses `deny`.
#[deny(clippy::disallowed_types)]
mod config;

#[forbid(clippy::disallowed_types)]
mod attachments;
mod companion;
#[forbid(clippy::disallowed_types)]
mod compute;
#[forbid(clippy::disallowed_types)]
mod previews;
#[forbid(clippy::disallowed_types)]
mod problem;
#[forbid(clippy::disallowed_types)]
mod render;
#[forbid(clippy::disallowed_types)]
mod wakeups;
#[forbid(clippy::disallowed_types)]
mod web;

use std::sync::Arc;

pub use config::Config;
use hangar_service::{Service, listen};
use hangar_store::app::AppStore;
use wakeups::Wakeups;
pub use web::route_list;

#[forbid(clippy::disallowed_types)]
pub async fn run(config: Config) -> anyhow::Result<()> {
    let trusted_login = config.trusted_login.is_some();
    anyhow::ensure!(
        !trusted_login || config.listen.ip().is_loopback() || config.trusted_login_beyond_loopback,
        "trusted login on {} also takes HANGAR_TRUSTED_LOGIN_BEYOND_LOOPBACK=true",
        config.listen
    );
    let provider = web::Provider::configured(&config)?;
    let service = Service::start(config.ops_listen).await?;
    // Companions have a pool of their own, so that people's pages and streams cannot starve a running turn.
    let (store, companion_store) = tokio::try_join!(
        AppStore::connect_with(&config.database_url, config.database_connections),
        AppStore::connect_with(&config.database_url, config.companion_database_connections),
    )?;
    let wakeups = Arc::new(Wakeups::default());
    tokio::spawn({
        let (store, wakeups) = (companion_store.clone(), wakeups.clone());
        async move { store.follow(|hint| wakeups.wake(hint)).await }
    });
    let attachment_quota_bytes = u64::from(config.attachment_quota_mib) << 20;
    let previews = previews::Previews::configured(&config, &store, &service)?;
    let state = web::Web {
        previews: previews.clone(),
        attachment_quota_bytes,
        store,
        wakeups: wakeups.clone(),
        shared_reads: Arc::default(),
        open_streams: Arc::default(),
        reads: Arc::default(),
        service: service.clone(),
        provider: provider.map(Arc::new),
        trusted_login,
        behind_tls: config.public_url.is_some_and(|url| url.scheme() == "https"),
        rates: config.rates,
        slack_signing_secret: config.slack_signing_secret_file.map(Into::into),
        webhook_secrets: config.webhook_secrets_dir.into(),
    };
    tokio::spawn(web::answer_checkups(state.clone(), config.webhook_credentials));
    let api = companion::Api {
        store: companion_store,
        wakeups,
        service: service.clone(),
        on_web_port: false,
        previews,
        attachment_quota_bytes,
    };
    let web = service.serve(listen(config.listen).await?, web::routes(state, api.clone()));
    let companions = service.serve(listen(config.companion_listen).await?, companion::routes(api));
    service.set_ready();
    tokio::try_join!(web, companions)?;
    Ok(())
}
