//! Moves attachments between HTTP bodies and the database, one piece at a time, for people and for companions.

use axum::body::{Body, HttpBody};
use futures::StreamExt;
use hangar_domain::attachment::{Attachment, MAX_ATTACHMENT_BYTES, file_name, media_type};
use hangar_domain::ids::AttachmentId;
use hangar_domain::reason::Reason;
use hangar_store::app::Chunk;

use crate::problem::Problem;

const CHUNK_BYTES: usize = 512 * 1024;

pub struct Upload<'a> {
    pub id: AttachmentId,
    pub name: &'a str,
    pub quota_bytes: u64,
    pub body: Body,
}

fn too_large() -> Problem {
    Problem::new(Reason::AttachmentTooLarge, "the file is larger than the limit of 25 MiB")
}

/// Cuts the body into pieces, and has `put` store each one.
pub async fn receive<Stored: Future<Output = Result<(), Problem>>>(
    Upload { id, name, quota_bytes, body }: Upload<'_>,
    put: impl Fn(Chunk, Vec<u8>) -> Stored,
) -> Result<Attachment, Problem> {
    let mut chunk =
        Chunk { id, name: file_name(name)?, media_type: "", number: 0, is_last: false, quota_bytes };
    if body.size_hint().lower() > MAX_ATTACHMENT_BYTES as u64 {
        return Err(too_large());
    }
    let (mut frames, mut size) = (body.into_data_stream(), 0);
    while !chunk.is_last {
        let mut bytes = Vec::new();
        while bytes.len() < CHUNK_BYTES && !chunk.is_last {
            match frames.next().await {
                Some(Ok(frame)) => bytes.extend_from_slice(&frame),
                Some(Err(_)) => return Err(Problem::new(Reason::InvalidAttachment, "the upload broke off")),
                None => chunk.is_last = true,
            }
        }
        size += bytes.len();
        if size > MAX_ATTACHMENT_BYTES {
            return Err(too_large());
        } else if chunk.number == 0 {
            chunk.media_type = media_type(&bytes);
        }
        put(chunk.clone(), bytes).await?;
        chunk.number += 1;
    }
    Ok(Attachment { id, name: chunk.name, size: size as u64, media_type: chunk.media_type.into() })
}

/// Streams the pieces that `get` returns for the numbers from 0, until there is none.
pub fn send<Piece>(get: impl Fn(i32) -> Piece + Send + 'static) -> Body
where
    Piece: Future<Output = hangar_store::Result<Option<Vec<u8>>>> + Send + 'static,
{
    Body::from_stream(futures::stream::try_unfold(0, move |number| {
        let piece = get(number);
        async move { hangar_store::Result::Ok(piece.await?.map(|bytes| (bytes, number + 1))) }
    }))
}
