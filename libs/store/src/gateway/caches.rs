//! The decisions on the setup cache. A `place` names a gateway's disk or a bucket.

use std::time::Duration;

use hangar_domain::cache::{CacheKey, CacheRequest, Part};
use hangar_domain::ids::ArchiveId;
use hangar_domain::token::TokenHash;
use serde::Deserialize;
use sqlx::types::{Json, Uuid};
use sqlx::{query, query_scalar};

use super::{AtWork, GatewayStore};
use crate::{Decision, Result, into_decision};

#[derive(Deserialize)]
pub struct CacheRead {
    #[serde(flatten)]
    pub at_work: AtWork,
    /// `None` if there is no such cache.
    pub archive: Option<ArchiveId>,
}

pub struct NewArchive<'a> {
    pub id: ArchiveId,
    pub place: &'a str,
    pub part: Part,
    pub key: &'a CacheKey,
    pub max_age: Duration,
}

impl GatewayStore {
    pub async fn read_cache(
        &self,
        token: &TokenHash,
        place: &str,
        part: Part,
        key: Option<&CacheKey>,
    ) -> Result<Decision<CacheRead>> {
        let query = query_scalar::<_, Json<_>>("SELECT gateway_read_cache($1, $2, $3, $4)")
            .bind(token.as_bytes())
            .bind(place)
            .bind(part.as_ref())
            .bind(key.map(CacheKey::as_str));
        Ok(query.fetch_one(&self.pool).await?.0)
    }

    pub async fn want_cache(
        &self,
        token: &TokenHash,
        place: &str,
        request: &CacheRequest,
    ) -> Result<Decision<()>> {
        let query = query_scalar("SELECT gateway_want_cache($1, $2, $3, $4)")
            .bind(token.as_bytes())
            .bind(place)
            .bind(request.key.as_str())
            .bind(request.is_damaged);
        Ok(into_decision(query.fetch_one(&self.pool).await?))
    }

    pub async fn begin_cache_upload(
        &self,
        token: &TokenHash,
        archive: &NewArchive<'_>,
    ) -> Result<Decision<AtWork>> {
        let query = query_scalar::<_, Json<_>>("SELECT gateway_begin_cache_upload($1, $2, $3, $4, $5, $6)")
            .bind(token.as_bytes())
            .bind(archive.id.0)
            .bind(archive.place)
            .bind(archive.part.as_ref())
            .bind(archive.key.as_str())
            .bind(archive.max_age.as_secs().cast_signed());
        Ok(query.fetch_one(&self.pool).await?.0)
    }

    /// Records an archive's size. `None` says that its bytes are gone.
    pub async fn note_archive(&self, archive: ArchiveId, bytes: Option<u64>) -> Result<()> {
        let query = query("SELECT gateway_note_archive($1, $2)").bind(archive.0);
        query.bind(bytes.map(u64::cast_signed)).execute(&self.pool).await?;
        Ok(())
    }

    /// Forgets the archives that are old or do not fit, and returns those that the place must keep.
    pub async fn sweep_caches(&self, place: &str, max_bytes: u64) -> Result<Vec<ArchiveId>> {
        let query = query_scalar::<_, Vec<Uuid>>("SELECT gateway_sweep_caches($1, $2)").bind(place);
        let kept = query.bind(max_bytes.cast_signed()).fetch_one(&self.pool).await?;
        Ok(kept.into_iter().map(ArchiveId).collect())
    }
}
