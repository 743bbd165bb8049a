//! The tools themselves. None takes a repository's name, and none that writes takes a pull request's number.

use std::collections::HashSet;

use axum::http::StatusCode;
use hangar_domain::brief::{Remark, clean_heading, quote_as_data};
use hangar_domain::markdown::without_comments;
use hangar_domain::pull_request::{MAX_BODY_BYTES, MAX_TITLE_CHARS, Verdict};
use hangar_domain::scrub::scrub;
use hangar_domain::text::truncate;
use hangar_domain::token::TokenHash;
use hangar_store::gateway::tools::ToolAccess;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Gateway;
use crate::forge_api::failure::{Failure, Outcome};
use crate::forge_api::forges::{CheckRun, Subject};
use crate::forge_api::{Remote, comments, logs, review};

/// A whole result must fit in one console event, so that people can see all that the agent got.
const MAX_RESULT_BYTES: usize = 40 * 1024;
const MAX_COMMENTS: usize = 100;

#[derive(Deserialize)]
#[serde(tag = "name", content = "arguments", rename_all = "snake_case")]
enum Call {
    DescribePullRequest { title: String, body: String },
    AnswerThread { thread: Value, body: String },
    ReadIssue { number: u64 },
    ReadPullRequest { number: Option<u64> },
    ListChecks { number: Option<u64> },
    ReadLog { check: String, number: Option<u64> },
}

pub fn list(may_read: bool) -> Vec<Value> {
    let tool = |name: &str, description: &str, properties: Value, required: &[&str]| {
        json!({"name": name, "description": description,
            "inputSchema": {"type": "object", "properties": properties, "required": required}})
    };
    let (text, pull) = (
        json!({"type": "string"}),
        json!({"type": "integer", "description": "The pull request's number. The default is this branch's own."}),
    );
    let mut tools = vec![
        tool(
            "describe_pull_request",
            "Sets the title and the Markdown description of this branch's pull request, whether or not it is open yet. \
             They replace the earlier ones, so cover the whole branch.",
            json!({"title": text, "body": text}),
            &["title", "body"],
        ),
        tool(
            "answer_thread",
            "Answers a thread of comments on this branch's pull request. The answer is posted once your work is pushed.",
            json!({"thread": text, "body": text}),
            &["thread", "body"],
        ),
    ];
    if may_read {
        tools.extend([
            tool(
                "read_issue",
                "Reads an issue of this repository, with its comments.",
                json!({"number": {"type": "integer"}}),
                &["number"],
            ),
            tool(
                "read_pull_request",
                "Reads a pull request of this repository, with its reviews and comments.",
                json!({"number": pull}),
                &[],
            ),
            tool(
                "list_checks",
                "Lists the checks on a pull request's latest commit.",
                json!({"number": pull}),
                &[],
            ),
            tool(
                "read_log",
                "Reads the end of a check's log, by the check's name.",
                json!({"check": text, "number": pull}),
                &["check"],
            ),
        ]);
    }
    tools
}

fn invalid(message: impl ToString) -> Failure {
    Failure::refused(StatusCode::BAD_REQUEST, message)
}

fn checked_body(body: &str) -> Outcome<String> {
    if body.trim().is_empty() || body.len() > MAX_BODY_BYTES {
        return Err(invalid(format!("body must have 1 to {MAX_BODY_BYTES} bytes")));
    }
    Ok(scrub(body))
}

pub async fn run(
    gateway: &Gateway,
    token: &TokenHash,
    access: &ToolAccess,
    params: &Value,
) -> Outcome<String> {
    let name = params["name"].as_str().unwrap_or_default();
    let call = json!({"name": name, "arguments": params.get("arguments").unwrap_or(&json!({}))});
    let call = Call::deserialize(call).map_err(invalid)?;
    let remote = &Remote::open(gateway, &access.repository)?;
    let pull = |number: Option<u64>| {
        number.or(access.own_pull_request).ok_or_else(|| invalid("this branch has no pull request"))
    };
    let record = |subject: Value, content: Option<Value>| async move {
        gateway.store.use_tool(token, name, &subject, content.as_ref()).await?.map_err(invalid)
    };
    let remarks = match call {
        Call::DescribePullRequest { title, body } => {
            let title = clean_heading(&scrub(&title));
            if !(1..=MAX_TITLE_CHARS).contains(&title.trim().chars().count()) {
                return Err(invalid(format!("title must have 1 to {MAX_TITLE_CHARS} characters")));
            }
            record(json!({}), Some(json!({"title": title, "body": checked_body(&body)?}))).await?;
            return Ok("Saved. The pull request gets it once your work is pushed, apart from what a person has edited.".into());
        }
        Call::AnswerThread { thread, body } => {
            // A model may well send an id that looks like a number as one.
            let (thread, number) = (thread.as_str().map_or(thread.to_string(), Into::into), pull(None)?);
            let content = json!({"thread": thread, "body": checked_body(&body)?});
            record(json!({"number": number, "thread": truncate(&scrub(&thread), 100)}), Some(content))
                .await?;
            // The thread is looked up only now, so that every call to the forge counts against the dispatch's limit.
            return Ok(
                match comments::find_thread(&remote.api.feedback(Subject::Pull(number)).await?, &thread) {
                    Ok(_) => "Saved. It is posted once your work is pushed.".into(),
                    Err(failure) => format!(
                        "Saved, but {}. So it will be posted as a comment of its own.",
                        failure.message
                    ),
                },
            );
        }
        Call::ReadIssue { number } => {
            record(json!({"number": number}), None).await?;
            let issue = remote.api.issue(number).await?;
            let state = if issue.is_open { "open" } else { "closed" };
            let opening = format!("Issue #{number} ({state}): {}\n\n{}", issue.title, issue.body);
            conversation(remote, Subject::Issue(number), &issue.author, &opening).await?
        }
        Call::ReadPullRequest { number } => {
            let number = pull(number)?;
            record(json!({"number": number}), None).await?;
            let found = remote.api.pull(number).await?;
            let facts =
                format!("{}, from {} at {:.12} into {}", found.state, found.branch, found.head, found.base);
            let opening = format!("Pull request #{number} ({facts}): {}\n\n{}", found.title, found.body);
            conversation(remote, Subject::Pull(number), &found.author, &opening).await?
        }
        Call::ListChecks { number } => {
            let number = pull(number)?;
            record(json!({"number": number}), None).await?;
            let describe =
                |run: &CheckRun| by_check(run, format!("{}. {:.300}", run.check.state, run.summary));
            checks(remote, number).await?.iter().map(describe).collect()
        }
        Call::ReadLog { check, number } => {
            let number = pull(number)?;
            record(json!({"number": number}), None).await?;
            let mut runs = checks(remote, number).await?;
            runs.sort_by_key(|run| run.check.state);
            let run = runs.iter().find(|run| run.check.name == check.trim());
            let run = run.ok_or_else(|| {
                invalid("the pull request has no check of that name; list_checks names them")
            })?;
            vec![by_check(run, logs::report(remote, run, MAX_RESULT_BYTES / 2).await?)]
        }
    };
    Ok(if remarks.is_empty() { "There are none.".into() } else { quote_as_data(&remarks, MAX_RESULT_BYTES) })
}

fn by_check(run: &CheckRun, body: String) -> Remark {
    Remark { author: format!("the check {:.200}", run.check.name), body }
}

async fn checks(remote: &Remote<'_>, number: u64) -> Outcome<Vec<CheckRun>> {
    remote.api.checks_of(&remote.api.pull(number).await?).await
}

/// Returns the opening text and the latest comments. Each says whether its author has write access.
async fn conversation(
    remote: &Remote<'_>,
    subject: Subject,
    opener: &str,
    opening: &str,
) -> Outcome<Vec<Remark>> {
    let all = remote.api.feedback(subject).await?;
    let latest = &all[all.len().saturating_sub(MAX_COMMENTS)..];
    let writers = match remote.writers(latest.iter().map(|one| &*one.author).chain([opener]).collect()).await
    {
        // If the credential may not ask, everyone counts as a stranger.
        Err(failure) if failure.is_refusal() => HashSet::new(),
        outcome => outcome?,
    };
    let who = |user: &str| {
        format!("{user} ({} write access)", if writers.contains(user) { "with" } else { "without" })
    };
    let mut remarks = vec![Remark { author: who(opener), body: without_comments(opening) }];
    if latest.len() < all.len() {
        let body = format!("{} earlier comments are left out.", all.len() - latest.len());
        remarks.push(Remark { author: "Hangar".into(), body });
    }
    for one in latest {
        let verdict = one
            .verdict
            .map(|verdict| if verdict == Verdict::Approved { "I approve." } else { "I request changes." });
        remarks.extend(verdict.map(|verdict| Remark { author: who(&one.author), body: verdict.into() }));
        remarks.extend(one.posts.iter().filter(|post| !post.visible_body().is_empty()).map(|post| Remark {
            author: who(&one.author)
                + &review::whereabouts(post).map(|place| format!(", at {place},")).unwrap_or_default(),
            body: post.visible_body(),
        }));
    }
    Ok(remarks)
}
