//! Proxies git's smart HTTP protocol at `/git/<Repository's name>.git`: the ref advertisement and the POST for both
//! fetch and push, and Git LFS.

mod fetch;
mod forge;
mod lfs;
mod pack;
mod probe;
mod push;
mod queries;
mod wire;

use std::sync::Arc;

use axum::Router;
use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::{get, post};
pub use forge::{Forge, RECEIVE_PACK};
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::token::TokenHash;
use hangar_store::gateway::{AtWork, PathProtection, PushCommand, ScanPolicy};
pub use lfs::LinkCache;
pub use pack::ScanLimits;
pub use probe::{examine, probe_repositories};
pub use push::settle_abandoned_pushes;
use serde::Deserialize;

use crate::Gateway;
use crate::agent::Agent;
use crate::refusal::Refusal;
use crate::slots::Slot;

pub fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/git/{repository}/info/refs", get(fetch::advertise))
        .route("/git/{repository}/git-upload-pack", post(fetch::upload_pack))
        .route("/git/{repository}/git-receive-pack", post(push::receive_pack))
        .route("/git/{repository}/info/lfs/objects/batch", post(lfs::batch))
        .route("/git/{repository}/info/lfs/objects/{oid}/{size}", get(lfs::download).put(lfs::upload))
}

/// A git request's token and the Repository that it names. Neither has been checked yet.
struct Caller {
    gateway: Arc<Gateway>,
    token: TokenHash,
    repository: String,
}

/// A caller who may read the repository.
struct Admitted {
    forge: Forge,
    writable: bool,
    at: AtWork,
    scan: ScanPolicy,
    protected: Option<PathProtection>,
    slot: Slot,
}

impl FromRequestParts<Arc<Gateway>> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, gateway: &Arc<Gateway>) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Segments {
            repository: String,
        }
        let Agent(token) = Agent::from_request_parts(parts, gateway).await?;
        let segments = Path::<Segments>::from_request_parts(parts, gateway).await;
        let name = segments
            .map(|path| path.repository.to_lowercase())
            .ok()
            .filter(|name| name.len() <= 257 && !name.contains('\0'));
        let name = name.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "this is no Repository's name"))?;
        let repository = name.strip_suffix(".git").unwrap_or(&name).to_owned();
        Ok(Self { gateway: gateway.clone(), token, repository })
    }
}

impl Caller {
    /// Asks the database whether the caller may read the repository, then takes a request slot and gets the forge
    /// login.
    async fn admit(&self) -> Result<Admitted, Refusal> {
        let access = self.gateway.store.git_access(&self.token, &self.repository).await??;
        let slot = self.gateway.slots.take(&access.at)?;
        Ok(Admitted {
            forge: Forge::open(&self.gateway, access.forge, access.writable).await?,
            writable: access.writable,
            at: access.at,
            scan: access.scan,
            protected: access.protected,
            slot,
        })
    }

    /// Writes an audit row for a push that was refused before the database could decide on it. A 503 is skipped,
    /// because it means that the database is unreachable.
    async fn audit(&self, commands: &[PushCommand], refusal: &Refusal) {
        if refusal.status == StatusCode::SERVICE_UNAVAILABLE {
            return;
        }
        let cause = Cause::new(Reason::RefusedByGateway, refusal);
        if let Err(error) =
            self.gateway.store.refuse_push(&self.token, &self.repository, commands, &cause).await
        {
            tracing::warn!("a refused push is missing from the audit log ({refusal}): {error}");
        }
    }

    fn read_only(&self) -> Refusal {
        Refusal::new(
            StatusCode::FORBIDDEN,
            format!(
                "this sandbox may fetch {} but not push to it; a job's work is pushed for it",
                self.repository
            ),
        )
    }
}
