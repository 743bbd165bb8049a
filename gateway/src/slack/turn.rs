//! Brings a thread up to date with a turn. Each run compares the turn with what has been posted, so it can be repeated.

use hangar_domain::ids::DispatchId;
use hangar_store::gateway::slack::{Posted, Task};

use super::api::{Failure, Outcome, Slack};
use super::blocks::{self, Message};

/// How often the message of progress follows the agent's steps. A question and the turn's end do not wait for this.
const PROGRESS_SECONDS: u32 = 10;

/// Returns when to look again, or `None` once the turn's end has been shown.
pub async fn show(
    slack: &Slack<'_>,
    task: &Task,
    dispatch: DispatchId,
    posted: &mut Posted,
) -> Outcome<Option<u32>> {
    let Some(turn) = slack.gateway.store.slack_turn(dispatch, &task.channel).await? else { return Ok(None) };
    let (room, status, has_ended) = (slack.link(&turn.page), blocks::status(&turn), turn.phase.is_final());
    if posted.progress.is_none() {
        let ts = slack.post_once(task, "progress", blocks::progress(dispatch, &turn, &room)).await?;
        // A message that an earlier attempt posted may say something else.
        posted.progress = Some((ts, if task.tries > 1 { String::new() } else { status.clone() }));
    }
    if has_ended && !posted.has_replied {
        post_or_link(slack, task, "reply", blocks::reply(dispatch, &turn, &room), &room).await?;
        posted.has_replied = true;
    }
    if let Some((ts, asked)) = &posted.question
        && turn.question.as_ref().is_none_or(|open| open.id != *asked)
    {
        slack.update(task, ts, blocks::closed_question(&room)).await?;
        posted.question = None;
    }
    if let Some(question) = turn.question.as_ref().filter(|_| posted.question.is_none()) {
        let ts =
            post_or_link(slack, task, &question.id.to_string(), blocks::question(dispatch, question), &room)
                .await?;
        posted.question = Some((ts, question.id));
    }
    if let Some((ts, shown)) = posted.progress.as_mut().filter(|(_, shown)| *shown != status) {
        match slack.update(task, ts, blocks::progress(dispatch, &turn, &room)).await {
            Ok(()) => *shown = status,
            // Progress can be left out, and waiting for it would hold back a question or the reply.
            Err(Failure::RateLimited(_)) if !has_ended => {}
            Err(failure) => return Err(failure),
        }
    }
    Ok((!has_ended).then_some(PROGRESS_SECONDS))
}

/// Slack has limits that it does not document. If it refuses the agent's words, the thread gets a link to them.
async fn post_or_link(
    slack: &Slack<'_>,
    task: &Task,
    name: &str,
    message: Message,
    room: &str,
) -> Outcome<String> {
    let link = blocks::notice(
        &format!("{}, but Slack cannot show that. Read it in Hangar:", message.summary),
        Some(room),
    );
    match slack.post_once(task, name, message).await {
        Err(Failure::Refused { .. }) => slack.post_once(task, name, link).await,
        other => other,
    }
}
