//! Reduces what the forge says of a pull request to its standing and its events. No one's text is in either.

use std::collections::{BTreeMap, HashSet};

use hangar_domain::agent::{AgentKind, Mention};
use hangar_domain::branch::BranchName;
use hangar_domain::brief::clean_line;
use hangar_domain::pull_request::{Check, CheckState, PullRequestState, Review, Standing, Verdict};
use hangar_domain::scrub::scrub;
use hangar_domain::text::truncate;
use hangar_store::gateway::pull_requests::{Event, EventKind, Reading};

use super::Snapshot;
use crate::forge_api::forges::{CheckRun, Feedback, Pull};
use crate::forge_api::is_web_url;

const MAX_LISTED_CHECKS: usize = 30;
const MAX_NAME_BYTES: usize = 150;

/// Makes the name of a user or a check fit for one line.
pub fn name(text: &str) -> String {
    truncate(&clean_line(&scrub(text)), MAX_NAME_BYTES)
}

pub fn check_key(pull: &Pull, run: &CheckRun) -> String {
    format!("check:{}:{}", pull.head, name(&run.check.name))
}

/// `writers` are the reviewers who have write access.
pub fn build(
    Snapshot { pull, feedback, checks }: &Snapshot,
    writers: &HashSet<&str>,
    mentions: &[Mention],
) -> Reading {
    let checks_state = checks.iter().map(|run| run.check.state).min();
    let mut events = Vec::from_iter(
        (0..feedback.len()).filter_map(|index| feedback_event(pull, &feedback[index..], mentions)),
    );
    let check_event = |key, news, asks| Event { key, kind: EventKind::Check, news, asks };
    let failed = checks.iter().filter(|run| run.check.state == CheckState::Failed);
    events.extend(failed.map(|run| check_event(check_key(pull, run), name(&run.check.name), true)));
    if checks_state == Some(CheckState::Passed) {
        let news = format!("On pull request #{}, the checks passed for {:.7}.", pull.number, pull.head);
        events.push(check_event(format!("passed:{}", pull.head), news, false));
    }

    let counted = feedback.iter().filter(|one| writers.contains(&*one.author));
    let verdicts = BTreeMap::from_iter(counted.filter_map(|one| Some((name(&one.author), one.verdict?))));
    let mut listed = Vec::from_iter(checks.iter().map(|CheckRun { check, .. }| Check {
        name: name(&check.name),
        state: check.state,
        url: check.url.clone().filter(|url| is_web_url(url) && url.len() < 1000),
    }));
    listed.sort_by(|a, b| (a.state, &a.name).cmp(&(b.state, &b.name)));
    listed.truncate(MAX_LISTED_CHECKS);
    let standing = Standing {
        state: pull.state,
        is_draft: pull.is_draft,
        head: Some(pull.head.clone()),
        base: pull.base.parse().ok().map(|base: BranchName| base.to_string()),
        has_conflicts: pull.has_conflicts.filter(|_| pull.state == PullRequestState::Open),
        reviews: verdicts.into_iter().map(|(author, verdict)| Review { author, verdict }).collect(),
        checks_state,
        checks: listed,
    };
    Reading { standing, events, has_comments: true, merged_by: pull.merged_by.as_deref().map(name) }
}

/// Builds the event for the first of `from_here`, unless it is Hangar's own or says nothing.
fn feedback_event(pull: &Pull, from_here: &[Feedback], mentions: &[Mention]) -> Option<Event> {
    let (one, later) = from_here.split_first()?;
    let mention = one.mention(mentions);
    let mentioned = format!(
        "mentioned {} on",
        mention.and_then(|mention| mention.agent_among(mentions)).map_or("the agent", AgentKind::name)
    );
    let deed = match one.verdict {
        Some(Verdict::Approved) => "approved",
        Some(Verdict::ChangesRequested) => "requested changes on",
        None if mention.is_some() => &mentioned,
        None => one.said().next().map(|_| "commented on")?,
    };
    let is_withdrawn =
        later.iter().any(|next| next.author == one.author && next.verdict == Some(Verdict::Approved));
    let asks = mention.is_some() || (one.verdict == Some(Verdict::ChangesRequested) && !is_withdrawn);
    Some(Event {
        key: one.key.clone(),
        kind: EventKind::Review,
        news: format!("{} {deed} pull request #{}.", name(&one.author), pull.number),
        asks: asks && !one.is_bot && pull.state == PullRequestState::Open,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::forge_api::forges::Post;

    #[test]
    fn only_a_persons_mention_or_standing_request_for_changes_asks_and_only_writers_verdicts_count() {
        let said = |author: &str, verdict, body: &str| Feedback {
            author: author.into(),
            is_bot: author == "bot",
            verdict,
            posts: vec![Post { body: body.into(), ..Post::default() }],
            ..Feedback::default()
        };
        let feedback = vec![
            said("ann", Some(Verdict::ChangesRequested), "no"),
            said("bob", Some(Verdict::ChangesRequested), ""),
            said("ann", Some(Verdict::Approved), ""),
            said("bot", None, "@claude go"),
            said("hangar", None, "<!-- hangar:1 -->\n@claude go"),
            said("cat", None, "> @claude go\nwhy?"),
            said("cat", None, "@claude go"),
            said("cat", None, "@codex go"),
        ];
        let snapshot = Snapshot { pull: Pull::default(), feedback, checks: Vec::new() };
        let Reading { standing, events, .. } = build(&snapshot, &HashSet::from(["ann"]), &[Mention::Claude]);
        assert_eq!(
            Vec::from_iter(events.iter().map(|event| event.asks)),
            [false, true, false, false, false, true, false]
        );
        assert_eq!(standing.reviews, [Review { author: "ann".into(), verdict: Verdict::Approved }]);
    }
}
