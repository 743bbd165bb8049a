//! Turns a whole review, with its comments on lines, into the text of one request.

use hangar_domain::brief::MAX_PROMPT_BYTES;
use hangar_domain::forge::on_line;

use super::forges::{Place, Post};

/// Says where a post is, as in `src/a.rs:12 (thread 7)`.
pub fn whereabouts(post: &Post) -> Option<String> {
    let place = post.place.as_ref().map(|Place { path, line, is_old, .. }| match line {
        Some(line) if *is_old => format!("{path}, line {line} before the change"),
        Some(line) => format!("{path}:{line}"),
        None => path.clone(),
    });
    match (place, &post.thread) {
        (Some(place), Some(thread)) => Some(format!("{place} (thread {thread})")),
        (place, thread) => place.or(thread.as_ref().map(|thread| format!("thread {thread}"))),
    }
}

/// Joins the posts. If the whole would be too long for a request, each keeps only the last line of its diff hunk.
pub fn joined(posts: &[&Post]) -> String {
    let with_hunks = |shorten: fn(&str) -> &str| {
        let quote = |post: &&Post| match (whereabouts(post), post.place.as_ref().map(|place| &*place.hunk)) {
            (None, _) => post.visible_body(),
            (Some(place), None) => format!("{}\n\nThat is in {place}.", post.visible_body()),
            (Some(place), Some("")) => format!("{}\n\nThat is about {place}.", post.visible_body()),
            (Some(place), Some(hunk)) => on_line(&post.visible_body(), &place, shorten(hunk)),
        };
        Vec::from_iter(posts.iter().map(quote)).join("\n\n")
    };
    Some(with_hunks(|hunk| hunk))
        .filter(|whole| whole.len() <= MAX_PROMPT_BYTES - 1024)
        .unwrap_or_else(|| with_hunks(|hunk| hunk.lines().last().unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_review_keeps_every_comment_and_shortens_its_hunks() {
        let place = Place {
            path: "a.rs".into(),
            hunk: format!("{}+last", "+early\n".repeat(250)),
            ..Place::default()
        };
        let line = Post { body: "rename it".into(), place: Some(place), ..Post::default() };
        for (count, has_context) in [(10, true), (100, false)] {
            let request = joined(&vec![&line; count]);
            assert_eq!((request.matches("+last").count(), request.contains("+early")), (count, has_context));
        }
    }
}
