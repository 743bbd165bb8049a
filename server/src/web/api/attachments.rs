//! Routes to upload, download and remove files.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use hangar_domain::api::{Page, Paging};
use hangar_domain::attachment::Attachment;
use hangar_domain::ids::AttachmentId;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::attachments::{self, Upload};
use crate::problem::{Path, Problem, Query, Reply};
use crate::web::Web;
use crate::web::auth::SignedIn;

const ESCAPED_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FileName {
    /// The file's name, up to 255 characters.
    name: String,
}

/// Upload a file of up to 25 MiB. The body is the file's bytes.
///
/// Send it within a day, by putting its id in the `attachments` of a message, a dispatch or a job.
#[utoipa::path(post, path = "/api/attachments", operation_id = "upload_attachment", params(FileName),
    request_body(content = String, content_type = "application/octet-stream"), responses((status = 201, body = Attachment)))]
pub async fn upload(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Query(file): Query<FileName>,
    body: axum::body::Body,
) -> Result<(StatusCode, Json<Attachment>), Problem> {
    web.count_message(&person).await?;
    let upload = Upload {
        id: AttachmentId::random(),
        name: &file.name,
        quota_bytes: web.attachment_quota_bytes,
        body,
    };
    let person = &person;
    let put = |chunk, bytes: Vec<u8>| async move { Ok(person.put_chunk(&chunk, &bytes).await??) };
    Ok((StatusCode::CREATED, Json(attachments::receive(upload, put).await?)))
}

/// List the files that count against the caller's quota, newest first.
#[utoipa::path(get, path = "/api/attachments", operation_id = "list_attachments", params(Paging),
    responses((status = 200, body = Page<Attachment>)))]
pub async fn list(SignedIn(person): SignedIn, Query(paging): Query<Paging>) -> Reply<Page<Attachment>> {
    Ok(Json(person.own_attachments(&paging).await??))
}

/// Download a file.
#[utoipa::path(get, path = "/api/attachments/{id}", operation_id = "download_attachment", params(("id" = AttachmentId, Path)),
    responses((status = 200, body = String, content_type = "application/octet-stream")))]
pub async fn download(SignedIn(person): SignedIn, Path(id): Path<AttachmentId>) -> Result<Response, Problem> {
    let file = person.attachment(id).await?.ok_or_else(|| Problem::no_such("attachment"))?;
    let disposition = format!(
        "{}; filename*=UTF-8''{}",
        if file.is_image() { "inline" } else { "attachment" },
        utf8_percent_encode(&file.name, ESCAPED_IN_NAMES),
    );
    let headers = [
        (CONTENT_TYPE, file.media_type),
        (CONTENT_LENGTH, file.size.to_string()),
        (CONTENT_DISPOSITION, disposition),
    ];
    let body = attachments::send(move |number| {
        let person = person.clone();
        async move { person.chunk(id, number).await }
    });
    Ok((headers, body).into_response())
}

/// Remove one of the caller's files. An admin may remove any file that they can see.
#[utoipa::path(delete, path = "/api/attachments/{id}", operation_id = "remove_attachment", params(("id" = AttachmentId, Path)),
    responses((status = 204)))]
pub async fn remove(SignedIn(person): SignedIn, Path(id): Path<AttachmentId>) -> Result<StatusCode, Problem> {
    person.remove_attachment(id).await??;
    Ok(StatusCode::NO_CONTENT)
}
