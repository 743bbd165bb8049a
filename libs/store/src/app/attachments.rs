//! Storing and reading attachments, piece by piece.

use hangar_domain::api::{Page, Paging};
use hangar_domain::attachment::Attachment;
use hangar_domain::ids::{AttachmentId, DispatchId};
use hangar_domain::token::TokenHash;
use serde::Serialize;
use sqlx::query_scalar;

use super::paging::{Order, Select};
use super::{AppStore, Person};
use crate::{Decision, Result, into_decision, storable};

/// Says which piece of which file some bytes are.
#[derive(Clone, Serialize)]
pub struct Chunk {
    pub id: AttachmentId,
    pub name: String,
    pub media_type: &'static str,
    /// Counts from 0.
    pub number: i32,
    pub is_last: bool,
    /// How much all of the person's files may take together.
    pub quota_bytes: u64,
}

impl Person {
    pub async fn put_chunk(&self, chunk: &Chunk, bytes: &[u8]) -> Result<Decision<()>> {
        let query = query_scalar("SELECT app_put_chunk($1, $2)").bind(storable(chunk)).bind(bytes);
        Ok(into_decision(self.call(query).await?))
    }

    pub async fn chunk(&self, attachment: AttachmentId, number: i32) -> Result<Option<Vec<u8>>> {
        let query =
            query_scalar("SELECT content FROM attachment_chunks WHERE attachment_id = $1 AND number = $2");
        Ok(self.run(query.bind(attachment.0).bind(number)).await?.pop())
    }

    pub async fn attachment(&self, attachment: AttachmentId) -> Result<Option<Attachment>> {
        let query = query_scalar("SELECT to_jsonb(a) FROM attachments a WHERE id = $1").bind(attachment.0);
        Ok(self.read(query).await?.pop())
    }

    /// Lists the files that count against the person's quota, newest first.
    pub async fn own_attachments(&self, paging: &Paging) -> Result<Decision<Page<Attachment>>> {
        let select = Select::from("attachments").and("person_id = ?", Some(self.identity().id.0));
        self.page(select, Order::Descending("position"), paging).await
    }

    pub async fn remove_attachment(&self, attachment: AttachmentId) -> Result<Decision<()>> {
        Ok(into_decision(
            self.call(query_scalar("SELECT app_remove_attachment($1)").bind(attachment.0)).await?,
        ))
    }
}

impl AppStore {
    /// Stores a piece of a file that the agent hands back.
    pub async fn put_chunk(
        &self,
        token: &TokenHash,
        dispatch: DispatchId,
        chunk: &Chunk,
        bytes: &[u8],
    ) -> Result<Decision<()>> {
        let query = query_scalar("SELECT companion_put_chunk($1, $2, $3, $4)").bind(token.as_bytes());
        Ok(into_decision(
            query.bind(dispatch.0).bind(storable(chunk)).bind(bytes).fetch_one(&self.pool).await?,
        ))
    }

    /// Reads a piece of a file that was given to the companion's session.
    pub async fn chunk(
        &self,
        token: &TokenHash,
        attachment: AttachmentId,
        number: i32,
    ) -> Result<Option<Vec<u8>>> {
        let query = query_scalar("SELECT companion_chunk($1, $2, $3)").bind(token.as_bytes());
        Ok(query.bind(attachment.0).bind(number).fetch_one(&self.pool).await?)
    }
}

pub(super) fn uuids(attachments: &[AttachmentId]) -> Vec<uuid::Uuid> {
    attachments.iter().map(|attachment| attachment.0).collect()
}
