//! Prepares a mention or a click for the database's decision: who it is from, and the brief.

use std::collections::HashMap;

use hangar_domain::brief::{Brief, MAX_REMARKS, Remark, title};
use hangar_domain::email::Email;
use hangar_domain::ids::QuestionId;
use hangar_domain::inbox::Question;
use hangar_domain::options::{DispatchOptions, ModelChoice};
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::slack::{Action, Choice, Click, Mention};
use hangar_store::gateway::slack::{Ruling, Task};

use super::api::{Outcome, Reply, Slack};
use super::people::Workspace;
use super::text;

/// How many of the thread's latest messages are looked at. Each new author takes one call.
const MAX_EARLIER_MESSAGES: usize = 3 * MAX_REMARKS as usize;

pub async fn mention(slack: &Slack<'_>, task: &Task, mention: &Mention) -> Outcome<()> {
    let workspace = Workspace::open(slack).await?;
    let ruling = match workspace.address_of(&mention.user).await? {
        Ok(email) => {
            let remarks = remarks(slack, &workspace, task, mention).await?;
            request(&email, &text::as_typed(&mention.text, workspace.bot_user()), &remarks)
        }
        Err(refusal) => Err(refusal),
    };
    Ok(slack.gateway.store.decide_slack_mention(task.id, &ruling).await?)
}

fn request(email: &Email, typed: &str, remarks: &[Remark]) -> Result<Ruling, Cause> {
    let (repository, prompt) = text::split_repository(typed);
    let brief = Brief::compose(Some(email), prompt)?.after(remarks);
    Ok(Ruling {
        email: email.to_string(),
        repository,
        title: title(&brief.request),
        options: DispatchOptions {
            interactive: true,
            ..DispatchOptions::for_request(&brief.request, ModelChoice::default())
        },
        prompt: brief.request,
        brief: brief.text,
        answer: None,
    })
}

/// Reads what the workspace's own members have said in the thread since the last request. Apps' messages are left out,
/// since they often pass on what strangers wrote.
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
        let is_typed = matches!(reply.subtype.as_deref(), None | Some("thread_broadcast" | "file_share"));
        reply.ts < mention.ts
            && is_typed
            && reply.bot_id.is_none()
            && !reply.user.is_empty()
            && !reply.text.is_empty()
    };
    let replies = slack.replies(task, task.read_to.as_deref().filter(|ts| !ts.is_empty())).await?;
    let (mut authors, mut remarks) = (HashMap::new(), Vec::new());
    for reply in replies.into_iter().rev().filter(is_remark).take(MAX_EARLIER_MESSAGES) {
        if !authors.contains_key(&reply.user) {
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
