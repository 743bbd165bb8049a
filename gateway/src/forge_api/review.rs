//! Turns a whole review, with its comments on lines, into one request. No webhook holds all of it.

use axum::http::StatusCode;
use hangar_domain::brief::MAX_PROMPT_BYTES;
use hangar_domain::forge::{MARK, Trigger, on_line};
use hangar_domain::markdown::{mentions_agent, without_comments};
use serde_json::Value;

use super::client::{Client, Failure, Kind};
use super::trigger::{Request, text};

/// How many of the sender's latest reviews to examine. Several may have arrived before the first webhook is processed.
const RECENT_REVIEWS: usize = 3;

/// GitHub sends a webhook for the review and one for each of its comments. All of them give the same request, so
/// however many of them mention the agent, one job starts. `key` and `sent` are the part that this webhook held, which
/// is used as it was sent.
pub async fn on_github(
    forge: &Client<'_>,
    trigger: &Trigger,
    id: u64,
    key: &str,
    sent: &str,
) -> Result<Request, Failure> {
    let (path, review_key) = (format!("pulls/{}/reviews/{id}", trigger.number), format!("review:{id}"));
    let mut lines = match forge.list(&format!("{path}/comments"), &[], usize::MAX).await {
        // The review has been deleted since.
        Err(failure) if failure.kind == Kind::Refused(StatusCode::NOT_FOUND) => {
            return Ok(Request { key: key.into(), comment: Some(sent.into()) });
        }
        lines => lines?,
    };
    lines.retain(|line| line["user"]["login"] == trigger.sender && format!("line:{}", line["id"]) != key);
    let mut opening = vec![sent.to_owned()];
    if key != review_key {
        let review = forge.get(&path).await?;
        if review["user"]["login"] != trigger.sender {
            return Ok(Request { key: key.into(), comment: Some(sent.into()) });
        }
        opening.insert(0, visible_body(&review));
    }
    Ok(Request { key: review_key, comment: Some(joined(&opening, &lines)) })
}

/// Returns a request for each of the sender's recent reviews that mentions the agent, since Gitea's webhook does not
/// say which review it is for.
pub async fn recent_on_gitea(forge: &Client<'_>, trigger: &Trigger) -> Result<Vec<Request>, Failure> {
    let path = format!("pulls/{}/reviews", trigger.number);
    let mut reviews = forge.list(&path, &[], usize::MAX).await?;
    reviews.retain(|review| {
        review["user"]["login"] == trigger.sender
            && !["PENDING", "REQUEST_REVIEW"].contains(&text(&review["state"]))
    });
    let mut requests = Vec::new();
    for review in &reviews[reviews.len().saturating_sub(RECENT_REVIEWS)..] {
        let lines = forge.get(&format!("{path}/{}/comments", review["id"])).await?;
        // Skip later replies. The forge lists a reply under the review that it answers, but sends a separate webhook
        // for it.
        let is_part = |line: &&Value| {
            line["user"]["login"] == trigger.sender
                && timestamp(&line["created_at"]) <= timestamp(&review["updated_at"])
        };
        let lines = Vec::from_iter(lines.as_array().into_iter().flatten().filter(is_part).cloned());
        if lines.iter().chain([review]).any(|part| mentions_agent(&visible_body(part))) {
            let comment = Some(joined(&[visible_body(review)], &lines));
            requests.push(Request { key: format!("review:{}", review["id"]), comment });
        }
    }
    Ok(requests)
}

/// If the whole would be too long for a request, each comment keeps only the last line of its diff hunk.
fn joined(opening: &[String], lines: &[Value]) -> String {
    let with_hunks = |shorten: fn(&str) -> &str| {
        let quote = |line: &Value| {
            on_line(&visible_body(line), text(&line["path"]), shorten(text(&line["diff_hunk"])))
        };
        let parts = opening.iter().filter(|part| !part.is_empty()).cloned().chain(lines.iter().map(quote));
        Vec::from_iter(parts).join("\n\n")
    };
    Some(with_hunks(|hunk| hunk))
        .filter(|whole| whole.len() <= MAX_PROMPT_BYTES)
        .unwrap_or_else(|| with_hunks(|hunk| hunk.lines().last().unwrap_or_default()))
}

fn visible_body(post: &Value) -> String {
    without_comments(Some(text(&post["body"])).filter(|body| !body.starts_with(MARK)).unwrap_or_default())
}

fn timestamp(value: &Value) -> Option<jiff::Timestamp> {
    text(value).parse().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_long_review_keeps_every_comment_and_shortens_its_hunks() {
        let line = json!({"body": "rename it", "path": "a.rs", "diff_hunk": format!("{}+last", "+early\n".repeat(250))});
        for (count, has_context) in [(10, true), (100, false)] {
            let request = joined(&["@claude fix these".into()], &vec![line.clone(); count]);
            assert_eq!((request.matches("+last").count(), request.contains("+early")), (count, has_context));
        }
    }
}
