//! Prepares a mention or a click for the database's decision: who it is from, and the brief.

use std::collections::HashMap;

use hangar_domain::brief::{Brief, MAX_REMARKS, Remark, title};
use hangar_domain::email::Email;
use hangar_domain::ids::QuestionId;
use hangar_domain::inbox::Question;
use hangar_domain::markdown::mention_in_message;
use hangar_domain::options::{DispatchOptions, ModelChoice};
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::slack::{Action, Choice, Click, Mention};
use hangar_store::gateway::slack::{Ruling, Task, Work};

use super::api::{Failure, Outcome, Reply, Slack};
use super::people::Workspace;
use super::text;
use crate::Gateway;

/// How many of a thread's latest authors are looked up. Each takes one call.
const MAX_AUTHORS: usize = 30;

pub async fn mention(slack: &Slack<'_>, task: &Task, mention: &Mention) -> Outcome<()> {
    let workspace = Workspace::open(slack).await?;
    let ruling = match workspace.address_of(&mention.user).await? {
        Ok(email) => {
            let (remarks, note) = match remarks(slack, &workspace, task, mention).await {
                Err(refusal @ Failure::Refused { .. }) => (
                    Vec::new(),
                    Some(format!("The agent gets none of the thread's earlier messages. {refusal}.")),
                ),
                other => (other?, None),
            };
            request(&email, &text::as_typed(&mention.text, workspace.bot_user()), &remarks)
                .map(|ruling| Ruling { note, ..ruling })
        }
        Err(refusal) => Err(refusal),
    };
    Ok(slack.gateway.store.decide_slack_mention(task.id, &ruling).await?)
}

fn request(email: &Email, typed: &str, remarks: &[Remark]) -> Result<Ruling, Cause> {
    let (repository, prompt) = text::split_repository(typed);
    let brief = Brief::compose(Some(email), prompt)?.after(remarks);
    let agent = mention_in_message(&brief.request).and_then(|mention| mention.agent());
    Ok(Ruling {
        email: email.to_string(),
        repository,
        title: title(&brief.request),
        options: DispatchOptions {
            interactive: true,
            ..DispatchOptions::for_request(&brief.request, ModelChoice { agent, ..ModelChoice::default() })
        },
        prompt: brief.request,
        brief: brief.text,
        ..Ruling::default()
    })
}

/// Reads what the workspace's own members have said in the thread since the last request. Apps' messages are left out,
/// since they often pass on what strangers wrote. So are earlier requests, which may have been refused or removed.
async fn remarks(
    slack: &Slack<'_>,
    workspace: &Workspace<'_>,
    task: &Task,
    mention: &Mention,
) -> Outcome<Vec<Remark>> {
    if mention.ts == task.thread {
        return Ok(Vec::new());
    }
    let is_remark = |reply: &Reply| {
        let is_request = reply.text.contains(&format!("<@{}", workspace.bot_user()));
        let is_typed = matches!(reply.subtype.as_deref(), None | Some("thread_broadcast" | "file_share"));
        reply.ts < mention.ts
            && is_typed
            && !is_request
            && reply.bot_id.is_none()
            && !reply.user.is_empty()
            && !reply.text.is_empty()
    };
    let replies = slack.replies(task, task.read_to.as_deref().filter(|ts| !ts.is_empty())).await?;
    let (mut authors, mut remarks) = (HashMap::new(), Vec::new());
    for reply in replies.into_iter().rev().filter(is_remark) {
        // One more than a brief quotes lets the brief say that some were left out.
        if remarks.len() > MAX_REMARKS.into() || authors.len() >= MAX_AUTHORS {
            break;
        } else if !authors.contains_key(&reply.user) {
            authors.insert(reply.user.clone(), workspace.address_of(&reply.user).await?);
        }
        if let Ok(author) = &authors[&reply.user] {
            remarks.push(Remark {
                author: author.to_string(),
                body: text::as_typed(&reply.text, workspace.bot_user()),
            });
        }
    }
    remarks.reverse();
    Ok(remarks)
}

pub async fn click(slack: &Slack<'_>, task: &Task, click: &Click) -> Outcome<()> {
    let (store, email) = (&slack.gateway.store, Workspace::open(slack).await?.address_of(&click.user).await?);
    let ruling = match &click.button.action {
        Action::Answer { question, choices } => {
            let open =
                store.slack_turn(click.button.dispatch, &task.channel).await?.and_then(|turn| turn.question);
            email.and_then(|email| answer(&email, open, *question, choices))
        }
        Action::Cancel | Action::OpenPullRequest => {
            email.map(|email| Ruling { email: email.to_string(), ..Ruling::default() })
        }
    };
    Ok(store.decide_slack_click(task.id, &ruling).await?)
}

fn answer(
    email: &Email,
    open: Option<Question>,
    clicked: QuestionId,
    choices: &[Choice],
) -> Result<Ruling, Cause> {
    let question = open.filter(|open| open.id == clicked);
    let question = question
        .ok_or_else(|| Cause::new(Reason::NoQuestion, "the agent is no longer waiting for this answer"))?;
    let answers = question.questions.iter().enumerate().map(|(part, asked)| {
        let chosen = asked
            .options
            .iter()
            .enumerate()
            .filter(|(option, _)| choices.contains(&Choice { part, option: *option }));
        (asked.question.clone(), Vec::from_iter(chosen.map(|(_, option)| &*option.label)).join(", "))
    });
    let (brief, answer) = question.quote_answers(email, &question.ordered_answers(&answers.collect())?)?;
    Ok(Ruling {
        email: email.to_string(),
        prompt: brief.request,
        brief: brief.text,
        answer: Some(answer),
        ..Ruling::default()
    })
}

/// Refuses a request that cannot be checked with Slack, so that it is audited and its user is told.
pub async fn give_up(gateway: &Gateway, task: &Task, failure: &Failure) -> Outcome<()> {
    let ruling = Err(Cause::new(Reason::Unreachable, failure));
    match task.work {
        Work::Click(_) => Ok(gateway.store.decide_slack_click(task.id, &ruling).await?),
        _ => Ok(gateway.store.decide_slack_mention(task.id, &ruling).await?),
    }
}
