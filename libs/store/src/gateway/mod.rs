//! The gateway's queries, which run as the database role `hangar_gateway`.

pub mod caches;
pub mod inspections;
mod metering;
pub mod probes;
pub mod pull_requests;
pub mod slack;
mod tasks;
pub mod tools;

use std::collections::BTreeMap;

use hangar_domain::branch::BranchName;
use hangar_domain::companion::SandboxSettings;
use hangar_domain::hosts::HostPattern;
use hangar_domain::ids::{DispatchId, PushId, SandboxId, SessionId};
use hangar_domain::outcome::Cause;
use hangar_domain::repository::RepositoryUrl;
use hangar_domain::spending::Budgets;
use hangar_domain::token::TokenHash;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{PgPool, query, query_scalar};

pub use metering::Reading;
pub use tasks::*;

use crate::group_commit::GroupCommit;
use crate::{Decision, Result, connect, storable};

/// The sandbox that a request comes from, with its session and the dispatch that is running in it, if any.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct AtWork {
    pub sandbox: SandboxId,
    pub session: SessionId,
    pub dispatch: Option<DispatchId>,
}

/// A Repository's exceptions to the secret scan of pushes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ScanPolicy {
    pub allow_paths: Vec<String>,
    pub allow_too_large: bool,
}

/// The paths that a sandbox's pushes must leave alone.
#[derive(Clone, Debug, Deserialize)]
pub struct PathProtection {
    pub paths: Vec<String>,
    /// The session's own branch.
    pub branch: BranchName,
    /// The session's base, and the branch that stands in for it if it has been deleted.
    pub bases: Vec<BranchName>,
}

#[derive(Debug, Deserialize)]
pub struct ModelAccess {
    #[serde(flatten)]
    pub at: AtWork,
    /// The name of the one upstream that the sandbox may use.
    pub upstream: String,
    pub settings: SandboxSettings,
}

/// A repository's URL, and the name of the forge credential to use for it.
#[derive(Clone, Debug, Deserialize)]
pub struct ForgeAddress {
    pub url: RepositoryUrl,
    pub credential: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct GitAccess {
    #[serde(flatten)]
    pub at: AtWork,
    pub scan: ScanPolicy,
    pub writable: bool,
    pub protected: Option<PathProtection>,
    #[serde(flatten)]
    pub forge: ForgeAddress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum UpdateKind {
    Create,
    Update,
    Delete,
}

/// The gateway's own reading of one command in a push, before the database applies the branch rules.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Intent {
    Branch { branch: BranchName, kind: UpdateKind },
    Refused { refusal: Cause },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PushCommand {
    #[serde(rename = "ref")]
    pub name: String,
    pub old: String,
    pub new: String,
    #[serde(flatten)]
    pub intent: Intent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Accepted,
    Rejected,
    /// The update may have reached the forge, and there is no longer a way to tell. It counts as accepted.
    Unknown,
}

/// The result of one branch's update in a push.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Verdict {
    pub branch: BranchName,
    pub outcome: Outcome,
    pub detail: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct PendingUpdate {
    pub branch: BranchName,
    pub old: String,
    pub new: String,
}

/// A push whose outcome is not recorded, and which no gateway is handling.
#[derive(Clone, Debug, Deserialize)]
pub struct UnsettledPush {
    pub id: PushId,
    pub forwarded: bool,
    /// How long ago a gateway last handled the push.
    pub idle_seconds: u64,
    pub updates: Vec<PendingUpdate>,
    /// `None` while no Repository resource points at the repository that was pushed to.
    pub forge: Option<ForgeAddress>,
}

/// Where a sandbox may connect.
#[derive(Debug, Deserialize)]
pub struct Egress {
    #[serde(flatten)]
    pub at: AtWork,
    pub allow_hosts: Vec<HostPattern>,
    /// The name of the sandbox's Repository, while that exists.
    pub repository: Option<String>,
    /// The sandbox's repository, if that is in direct mode.
    pub direct: Option<ForgeAddress>,
}

#[derive(Clone)]
pub struct GatewayStore {
    pub(crate) pool: PgPool,
    meter_commits: GroupCommit,
}

impl GatewayStore {
    pub async fn connect(url: &str) -> Result<Self> {
        Self::connect_with(url, connect::DEFAULT_CONNECTIONS).await
    }

    /// Opens a pool of at most this many connections. Listening for notifications takes one more.
    pub async fn connect_with(url: &str, connections: u32) -> Result<Self> {
        let pool = connect::pool(url, connections).await?;
        Ok(Self {
            meter_commits: GroupCommit::start(&pool, "SELECT gateway_meter_readings($1::jsonb)"),
            pool,
        })
    }

    pub async fn model_access(&self, token: &TokenHash, budgets: &Budgets) -> Result<Decision<ModelAccess>> {
        let query =
            query_scalar::<_, Json<_>>("SELECT gateway_admit_model_request($1, $2)").bind(token.as_bytes());
        Ok(query.bind(Json(budgets)).fetch_one(&self.pool).await?.0)
    }

    /// Records the commits that a push adds as the session's own. `unscanned` is the reason, if any, why part of the
    /// pack was let through without a secret scan.
    pub async fn note_pack(
        &self,
        push: PushId,
        new_commits: &[String],
        unscanned: Option<&str>,
    ) -> Result<()> {
        self.note_pack_with_history(push, new_commits, unscanned, &BTreeMap::new()).await
    }

    /// Like [`Self::note_pack`]. `below_tips` has each pushed tip, with the new commits that it builds on, so that the
    /// audit log can find the push by any of them.
    pub async fn note_pack_with_history(
        &self,
        push: PushId,
        new_commits: &[String],
        unscanned: Option<&str>,
        below_tips: &BTreeMap<String, Vec<String>>,
    ) -> Result<()> {
        let query = query("SELECT gateway_note_pack($1, $2, $3, $4)").bind(push.0).bind(new_commits);
        query.bind(unscanned).bind(Json(below_tips)).execute(&self.pool).await?;
        Ok(())
    }

    /// Stores the install's budgets, so that pages can show them and rooms can be warned.
    pub async fn note_budgets(&self, budgets: &Budgets) -> Result<()> {
        query("SELECT gateway_note_budgets($1)").bind(Json(budgets)).execute(&self.pool).await?;
        Ok(())
    }

    /// Returns one of `commits` that the session did not push itself, if there is any.
    pub async fn foreign_commit(&self, session: SessionId, commits: &[String]) -> Result<Option<String>> {
        Ok(query_scalar("SELECT gateway_foreign_commit($1, $2)")
            .bind(session.0)
            .bind(commits)
            .fetch_one(&self.pool)
            .await?)
    }

    pub async fn egress(&self, token: &TokenHash) -> Result<Decision<Egress>> {
        let query = query_scalar::<_, Json<_>>("SELECT gateway_egress($1)").bind(token.as_bytes());
        Ok(query.fetch_one(&self.pool).await?.0)
    }

    /// Returns the key of the gateways' certificate authority, which is `offered` if there is none yet.
    pub async fn authority_key(&self, offered: &str) -> Result<String> {
        Ok(query_scalar("SELECT gateway_authority_key($1)").bind(offered).fetch_one(&self.pool).await?)
    }

    /// Audits a refused connection, and shows `notice` in the running turn's console or else in the room.
    pub async fn refuse_host(&self, token: &TokenHash, host: &str, notice: &str) -> Result<()> {
        let query = query("SELECT gateway_refuse_host($1, $2, $3)").bind(token.as_bytes());
        query.bind(host).bind(notice).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn git_access(&self, token: &TokenHash, repository: &str) -> Result<Decision<GitAccess>> {
        let query = query_scalar::<_, Json<_>>("SELECT gateway_git_access($1, $2)");
        Ok(query.bind(token.as_bytes()).bind(repository).fetch_one(&self.pool).await?.0)
    }

    /// Applies the branch rules to a push. If it is allowed, records it as pending and leases it to this gateway.
    /// Otherwise returns a cause for each of its commands.
    pub async fn begin_push(
        &self,
        token: &TokenHash,
        push: PushId,
        repository: &str,
        commands: &[PushCommand],
    ) -> Result<std::result::Result<(), Vec<Cause>>> {
        let refusals: Option<Json<Vec<Cause>>> = query_scalar("SELECT gateway_begin_push($1, $2, $3, $4)")
            .bind(token.as_bytes())
            .bind(push.0)
            .bind(repository)
            .bind(storable(&commands))
            .fetch_one(&self.pool)
            .await?;
        Ok(refusals.map_or(Ok(()), |causes| Err(causes.0)))
    }

    /// Audits a push that the gateway refused before it reached [`Self::begin_push`].
    pub async fn refuse_push(
        &self,
        token: &TokenHash,
        repository: &str,
        commands: &[PushCommand],
        cause: &Cause,
    ) -> Result<()> {
        let query =
            query("SELECT gateway_refuse_push($1, $2, $3, $4)").bind(token.as_bytes()).bind(repository);
        query.bind(storable(&commands)).bind(storable(cause)).execute(&self.pool).await?;
        Ok(())
    }

    /// Records that the push is about to be sent to the forge. Returns false if it must not be sent.
    pub async fn forward_push(&self, push: PushId) -> Result<bool> {
        Ok(query_scalar("SELECT gateway_renew_push($1, true)").bind(push.0).fetch_one(&self.pool).await?)
    }

    /// Extends this gateway's lease on the push. Returns false if no more of the push may be sent.
    pub async fn renew_push(&self, push: PushId) -> Result<bool> {
        Ok(query_scalar("SELECT gateway_renew_push($1, false)").bind(push.0).fetch_one(&self.pool).await?)
    }

    /// Records a push's verdicts and ends the lease on it. Refs with no verdict stay pending.
    pub async fn settle_push(&self, push: PushId, verdicts: &[Verdict]) -> Result<()> {
        let query = query("SELECT gateway_settle_push($1, $2)").bind(push.0).bind(storable(&verdicts));
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// Like [`Self::settle_push`], for verdicts inferred from the branches' tips after the forge's answer was lost. A
    /// retry of the same update leaves the same tip, so this push is not counted as accepted if a retry is pending or
    /// was accepted.
    pub async fn settle_lost_push(&self, push: PushId, verdicts: &[Verdict]) -> Result<()> {
        let query = query("SELECT gateway_settle_lost_push($1, $2)").bind(push.0).bind(storable(&verdicts));
        query.execute(&self.pool).await?;
        Ok(())
    }

    pub async fn unsettled_pushes(&self) -> Result<Vec<UnsettledPush>> {
        Ok(query_scalar::<_, Json<_>>("SELECT gateway_unsettled_pushes()").fetch_one(&self.pool).await?.0)
    }
}
