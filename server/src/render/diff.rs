//! Turns diffs into lines, each with the CSS class that colours it.

use similar::TextDiff;

use super::Budget;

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

impl Budget {
    /// Diffs the old and new text of an edit. Their line numbers in the file are unknown, so there are no hunk headers.
    /// Returns `None` if they have too many lines.
    pub(super) fn edit(&self, old: &str, new: &str) -> Option<Vec<Line>> {
        if !self.admits_lines(old) || !self.admits_lines(new) {
            return None;
        }
        let (old, new) = (old.lines().collect::<Vec<_>>(), new.lines().collect::<Vec<_>>());
        let diff = TextDiff::configure().deadline(self.diff_deadline()).diff_slices(&old, &new);
        Some(
            diff.iter_all_changes()
                .map(|change| line(&format!("{}{}", change.tag(), change.value())))
                .collect(),
        )
    }

    /// Splits a diff in git's unified format by file. If it has too many lines, it becomes one uncoloured block.
    pub fn patch(&self, text: &str) -> Vec<FileDiff> {
        if self.admits_lines(text) {
            return split_by_file(text);
        }
        vec![FileDiff { path: String::new(), lines: vec![Line { class: "same", text: text.to_owned() }] }]
    }

    fn admits_lines(&self, text: &str) -> bool {
        let lines = text.lines().count();
        let fits = lines <= self.allowance(text);
        self.spend(if fits { lines } else { 0 });
        fits
    }
}

/// Any text before the first file gets an entry with an empty path.
fn split_by_file(text: &str) -> Vec<FileDiff> {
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
        let files = Budget::default().patch(
            "diff --git a/a.sql b/a.sql\nindex 1..2\n--- a/a.sql\n+++ b/a.sql\n@@ -1 +1 @@\n--- why\n+x\n y",
        );
        assert_eq!((files.len(), &*files[0].path), (1, "a.sql"));
        assert_eq!(classes(&files[0].lines), "hunk removed added same");
        assert_eq!(classes(&Budget::default().edit("a\nb", "a\nc\n").unwrap()), "same removed added");
    }

    #[test]
    fn a_diff_of_too_many_lines_is_one_block() {
        let text = "\n".repeat(60_000);
        assert_eq!(Budget::default().patch(&text)[0].lines[0].text, text);
        assert!(Budget::default().edit("", &text).is_none());
    }
}
