//! The diffs of sessions' branches.

use hangar_domain::diff::{BranchDiff, FilePatch};
use hangar_domain::ids::SessionId;
use hangar_domain::token::TokenHash;
use sqlx::{query, query_scalar};

use super::{AppStore, Person};
use crate::{Result, storable};

impl Person {
    /// Returns a session's diff, or `None` if there is no such session. Only the patches of up to `max_patch_bytes` are
    /// included.
    pub async fn diff(&self, session: SessionId, max_patch_bytes: i32) -> Result<Option<BranchDiff>> {
        let query = query_scalar(
            "SELECT coalesce(diff, '{}') || jsonb_build_object('files', ARRAY(
               SELECT file || jsonb_build_object('patch', CASE WHEN octet_length(patch) <= $2 THEN patch END)
               FROM diff_files WHERE session_id = s.id ORDER BY number))
             FROM sessions s WHERE id = $1 AND private_room IS NULL",
        );
        Ok(self.read(query.bind(session.0).bind(max_patch_bytes)).await?.pop())
    }

    pub async fn file_patch(&self, session: SessionId, path: &str) -> Result<Option<FilePatch>> {
        let query = query_scalar(
            "SELECT file || jsonb_build_object('patch', patch) FROM diff_files
             WHERE session_id = $1 AND file->'path' = $2 LIMIT 1",
        );
        Ok(self.read(query.bind(session.0).bind(storable(&path))).await?.pop())
    }
}

impl AppStore {
    pub async fn save_diff(&self, token: &TokenHash, diff: &BranchDiff) -> Result<()> {
        let query = query("SELECT companion_save_diff($1, $2)").bind(token.as_bytes()).bind(storable(diff));
        query.execute(&self.pool).await?;
        Ok(())
    }
}
