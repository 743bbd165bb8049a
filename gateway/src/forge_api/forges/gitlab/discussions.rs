//! Reads reviews out of GitLab's discussions. GitLab keeps no review: it publishes a review's comments one by one, and
//! then writes a system note with the verdict.

use hangar_domain::agent::Mention;
use hangar_domain::pull_request::Verdict;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::User;
use crate::forge_api::forges::{Feedback, Place, Post};

/// One person's notes that are this close together were submitted as one review.
const TOGETHER: SignedDuration = SignedDuration::from_secs(5);

#[derive(Deserialize)]
pub struct Discussion {
    id: String,
    notes: Vec<Note>,
}

#[derive(Deserialize)]
struct Note {
    id: u64,
    body: String,
    author: User,
    created_at: Timestamp,
    system: bool,
    #[serde(default)]
    internal: bool,
    #[serde(default)]
    confidential: Option<bool>,
    resolved: Option<bool>,
    position: Option<Position>,
}

#[derive(Deserialize)]
struct Position {
    new_path: Option<String>,
    new_line: Option<u64>,
    old_line: Option<u64>,
}

pub fn feedback(discussions: Vec<Discussion>, mentions: &[Mention]) -> Vec<Feedback> {
    let with_threads = |Discussion { id, notes }| notes.into_iter().map(move |note| (id.clone(), note));
    let mut notes = Vec::from_iter(discussions.into_iter().flat_map(with_threads));
    // An internal note is hidden from people who can see the agent's answers.
    notes.retain(|(_, note)| !note.internal && note.confidential != Some(true));
    notes.sort_by_key(|(_, note)| note.id);
    let (mut all, mut resolved) = (Vec::<Feedback>::new(), Vec::new());
    for (thread, note) in notes {
        let (is_bot, author, at) = (note.author.is_bot(), note.author.username, note.created_at);
        let key = format!("comment:{}", note.id);
        if !note.system {
            let place = note.position.map(|Position { new_path, new_line, old_line }| Place {
                path: new_path.unwrap_or_default(),
                line: new_line.or(old_line),
                is_old: new_line.is_none(),
                hunk: String::new(),
            });
            resolved.extend((note.resolved == Some(true)).then(|| key.clone()));
            all.push(Feedback::comment(
                Post { key, body: note.body, thread: Some(thread), place },
                author,
                is_bot,
                at,
            ));
            continue;
        }
        let verdict = match &*note.body {
            "approved this merge request" => Verdict::Approved,
            "requested changes" => Verdict::ChangesRequested,
            "unapproved this merge request" => {
                all.iter_mut()
                    .filter(|earlier| earlier.author == author)
                    .for_each(|earlier| earlier.verdict = None);
                continue;
            }
            _ => continue,
        };
        // A request for changes is about all that its author has left open since their last verdict. An earlier
        // mention was a request of its own.
        let since = all.iter().rposition(|earlier| earlier.author == author && earlier.verdict.is_some());
        let is_part = |earlier: &mut Feedback| {
            verdict == Verdict::ChangesRequested
                && earlier.author == author
                && !resolved.contains(&earlier.key)
                && (earlier.mention(mentions).is_none() || at.duration_since(earlier.at) <= TOGETHER)
        };
        let posts =
            all.extract_if(since.map_or(0, |last| last + 1).., is_part).flat_map(|part| part.posts).collect();
        all.push(Feedback { key, author, is_bot, at, verdict: Some(verdict), posts });
    }
    with_neighbours(all, mentions)
}

/// Adds to each mention the comments on lines that were submitted together with it, as in a review with no verdict.
fn with_neighbours(all: Vec<Feedback>, mentions: &[Mention]) -> Vec<Feedback> {
    let is_plain_line = |one: &Feedback| {
        one.verdict.is_none()
            && one.mention(mentions).is_none()
            && one.posts.iter().all(|post| post.place.is_some())
    };
    let (lines, mut others): (Vec<_>, Vec<_>) = all.into_iter().partition(is_plain_line);
    for line in lines {
        let is_its_mention = |one: &&mut Feedback| {
            one.author == line.author
                && one.at.duration_since(line.at).abs() <= TOGETHER
                && one.mention(mentions).is_some()
        };
        match others.iter_mut().find(is_its_mention) {
            Some(mention) => mention.posts.extend(line.posts),
            None => others.push(line),
        }
    }
    others.sort_by_key(|one| one.at);
    others
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each note is its author, its second and its text. A text that starts with a colon is on a line.
    fn grouped(notes: &[(&str, i64, &str)]) -> Vec<String> {
        let discussion = |(id, (author, second, body)): (usize, &(&str, i64, &str))| {
            json!({"id": id.to_string(), "notes": [{
                "id": id, "body": body, "author": {"id": 1, "username": author}, "internal": *body == "secret",
                "created_at": Timestamp::from_second(*second).unwrap(), "resolved": *body == ":done",
                "system": body.starts_with("requested") || body.starts_with("approved"),
                "position": body.starts_with(':').then(|| json!({"new_path": "a.rs", "new_line": 3}))}]})
        };
        let all = feedback(
            serde_json::from_value(notes.iter().enumerate().map(discussion).collect()).unwrap(),
            &[Mention::Claude],
        );
        let describe = |one: &Feedback| Vec::from_iter(one.posts.iter().map(|post| &*post.body)).join(" + ");
        all.iter().map(describe).collect()
    }

    #[test]
    fn a_verdict_takes_its_authors_open_comments_and_a_mention_takes_those_sent_with_it() {
        let review = [
            ("ann", 0, ":one"),
            ("ann", 10, "@claude now"),
            ("bob", 20, ":other"),
            ("ann", 30, ":done"),
            ("ann", 40, "secret"),
            ("ann", 600, "@claude all of it"),
            ("ann", 601, "requested changes"),
        ];
        assert_eq!(grouped(&review), ["@claude now", ":other", ":done", ":one + @claude all of it"]);
        let without_verdict = [("ann", 0, ":old"), ("ann", 60, ":new"), ("ann", 61, "@claude fix")];
        assert_eq!(grouped(&without_verdict), [":old", "@claude fix + :new"]);
    }
}
