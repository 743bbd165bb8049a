//! Turns diffs into lines, each with the CSS class that colours it.

use std::time::Duration;

use similar::TextDiff;

const DIFF_TIMEOUT: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
pub struct FileDiff {
    pub path: String,
    pub lines: Vec<Line>,
}

#[derive(Debug)]
pub struct Line {
    pub class: &'static str,
    pub text: String,
}

fn line(text: &str) -> Line {
    let class = match text.bytes().next() {
        Some(b'+') => "added",
        Some(b'-') => "removed",
        Some(b' ') => "same",
        _ => "hunk",
    };
    Line { class, text: text.to_owned() }
}

/// Diffs the old and new text of an edit. Their line numbers in the file are unknown, so there are no hunk headers.
pub fn edit(old: &str, new: &str) -> Vec<Line> {
    let (old, new) = (old.lines().collect::<Vec<_>>(), new.lines().collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_slices(&old, &new);
    diff.iter_all_changes().map(|change| line(&format!("{}{}", change.tag(), change.value()))).collect()
}

/// Splits a diff in git's unified format by file. Any text before the first file gets an entry with an empty path.
pub fn patch(text: &str) -> Vec<FileDiff> {
    let (mut files, mut file, mut in_header) = (Vec::new(), FileDiff::default(), false);
    for text in text.lines() {
        if let Some(names) = text.strip_prefix("diff --git ") {
            let path = names.rsplit_once(" b/").map_or(names, |(_, new)| new).to_owned();
            files.push(std::mem::replace(&mut file, FileDiff { path, lines: Vec::new() }));
            in_header = true;
            continue;
        }
        in_header &= !text.starts_with("@@");
        if !(in_header && ["index ", "--- ", "+++ "].iter().any(|noise| text.starts_with(noise))) {
            file.lines.push(line(text));
        }
    }
    files.into_iter().chain([file]).filter(|file| !file.lines.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classes(lines: &[Line]) -> String {
        lines.iter().map(|line| line.class).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_removed_comment_is_not_taken_for_a_header() {
        let files = patch(
            "diff --git a/a.sql b/a.sql\nindex 1..2\n--- a/a.sql\n+++ b/a.sql\n@@ -1 +1 @@\n--- why\n+x\n y",
        );
        assert_eq!((files.len(), &*files[0].path), (1, "a.sql"));
        assert_eq!(classes(&files[0].lines), "hunk removed added same");
        assert_eq!(classes(&edit("a\nb", "a\nc\n")), "same removed added");
    }
}
