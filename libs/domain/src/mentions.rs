//! Finds mentions of people, which are written as `@member1` or as `@member1@example.com`.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::markdown::any_prose;

/// A message can mention at most this many people. Further handles are ignored.
const MAX_MENTIONS: usize = 100;

/// The match includes a neighbouring character that makes it part of an address, a path or a package's name, so that
/// [`handles_in`] can reject it.
static CANDIDATE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u:[\w@/])?[@＠]((?-u:[\w+]+(?:[-.'][\w+]+)*(?:@\w+(?:[-.]\w+)*)?))/?")
        .expect("the pattern is valid")
});

/// Lists the mentions in plain text. Each has its place, which includes the `@`, and its handle in lower case.
pub fn handles_in(prose: &str) -> impl Iterator<Item = (Range<usize>, String)> {
    CANDIDATE.captures_iter(prose).filter_map(|found| {
        let (whole, handle) = (found.get(0)?, found.get(1)?);
        let stands_alone = whole.as_str().starts_with(['@', '＠']) && whole.end() == handle.end();
        let name = handle.as_str().strip_suffix("'s").unwrap_or(handle.as_str());
        stands_alone.then(|| (whole.start()..handle.start() + name.len(), name.to_lowercase()))
    })
}

/// Lists the handles that a message mentions outside code and block quotes.
pub fn mentioned_handles(text: &str) -> Vec<String> {
    let mut handles = BTreeSet::new();
    any_prose(text, |prose| {
        handles.extend(handles_in(prose).map(|(_, handle)| handle).take(MAX_MENTIONS - handles.len()));
        handles.len() == MAX_MENTIONS
    });
    handles.into_iter().collect()
}

/// True if `handle` is this address, or its part before the `@`.
pub fn is_handle_of(handle: &str, email: &str) -> bool {
    email.strip_prefix(handle).is_some_and(|rest| rest.is_empty() || rest.starts_with('@'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mention_is_a_handle_or_an_address_outside_code_and_quotations() {
        let text = "@Member1, ask @member2@example.com. (@first.last's) 確認は＠adm_aさん";
        assert_eq!(mentioned_handles(text), ["adm_a", "first.last", "member1", "member2@example.com"]);
        for text in
            ["a@example.com", "@scope/package", "https://x.example/@a", "`@a`", "> @a", "```\n@a\n```"]
        {
            assert_eq!(mentioned_handles(text), [""; 0], "{text}");
        }
    }
}
