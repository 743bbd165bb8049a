//! Posts comments and answers. A retry first looks for what an earlier attempt has posted.

use axum::http::StatusCode;
use hangar_domain::pull_request::MAX_BODY_BYTES;
use hangar_store::gateway::{Answer, Comment, Task};

use super::failure::{Failure, Outcome};
use super::forges::{Feedback, Post, Subject};
use super::{Remote, inert, text};

fn posts(all: &[Feedback]) -> impl Iterator<Item = &Post> {
    all.iter().flat_map(|feedback| &feedback.posts)
}

pub fn find_thread<'a>(all: &'a [Feedback], thread: &str) -> Outcome<&'a Post> {
    let missing =
        || Failure::refused(StatusCode::NOT_FOUND, format!("the pull request has no thread {thread:.100}"));
    posts(all).find(|post| post.thread.as_deref() == Some(thread)).ok_or_else(missing)
}

pub async fn post(remote: &Remote<'_>, task: &Task, comment: &Comment) -> Outcome<()> {
    let subject = Subject::new(comment.number, comment.on_pull);
    if task.attempt > 1
        && posts(&remote.api.feedback(subject).await?).any(|post| text::is_from(task.id, &post.body))
    {
        return Ok(());
    }
    remote.api.comment(subject, &text::comment(task.id, comment, remote.site())).await
}

pub async fn answer(remote: &Remote<'_>, task: &Task, answer: &Answer) -> Outcome<()> {
    let subject = Subject::Pull(answer.number);
    let all = remote.api.feedback(subject).await?;
    if posts(&all).any(|post| text::is_from(task.id, &post.body)) {
        return Ok(());
    }
    let body = text::marked(task.id, &inert::markdown(&answer.text, MAX_BODY_BYTES));
    match async { remote.api.answer(answer.number, find_thread(&all, &answer.thread)?, &body).await }.await {
        // The thread may have been deleted, or its line may be gone.
        Err(failure) if failure.is_refusal() => remote.api.comment(subject, &body).await,
        outcome => outcome,
    }
}
