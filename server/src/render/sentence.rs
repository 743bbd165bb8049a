//! Words Hangar's own messages for a page. They are written once, in lower case, for kubectl, git and the API too.

use std::sync::LazyLock;

use askama::filters::{Html, escape};
use hangar_domain::markdown::NOTABLE;
use regex::Regex;

/// Only a message that starts with one of these gets a capital letter. Any other could start with the name of a branch,
/// a file or a command.
const OPENINGS: &str = "a|all|an|another|cancelled|cannot|could|it|its|no|nothing|one|only|part of|previews are|pull request|\
    pushed|resumed|some|someone|stopped|stopping|that|the|their|there|these|this|too|uncommitted|waited|waiting|when|\
    without|work with|you|your";

/// Each pattern is for words that only a user of kubectl or the API can act on, and comes with what a page says
/// instead.
static REWORDINGS: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    [
        (r" with takeBranch(?: \(take_branch in the API\))?", ""),
        (r"an admin with take_branch", "an admin who takes its branch"),
        (r"spec\.suspend is set", "the session is set to stay suspended"),
        (r"the (session|job) web-[0-9a-f]{16} \(([^)]*)\)", "a $1 of $2"),
        (r"(the (?:[Ss]ession|job|[Dd]ispatch)) web-[0-9a-f]{16}\b", "$1"),
        (r"\bthis dispatch\b", "this request"),
        // An error about a field starts with the field's name, and then quotes what was typed.
        (r#"^[\w.\[\]]+: ""#, "\""),
    ]
    .map(|(pattern, plain)| (Regex::new(pattern).expect("the pattern is valid"), plain))
    .into()
});

pub fn plain(message: &str) -> String {
    let reword =
        |text: String, (pattern, plain): &(Regex, &str)| pattern.replace_all(&text, *plain).into_owned();
    let mut text = REWORDINGS.iter().fold(message.to_owned(), reword);
    let opens_with =
        |words| text.strip_prefix(words).is_some_and(|rest| rest.starts_with([' ', ':', ',', ';']));
    if OPENINGS.split('|').any(opens_with) {
        text[..1].make_ascii_uppercase();
    }
    text
}

/// Like [`plain`], as HTML in which web addresses are links.
pub fn html(message: &str) -> String {
    let escaped = |text: &str| {
        let Ok(escaped) = escape(text, Html);
        escaped.to_string()
    };
    let (text, mut html, mut done) = (plain(message), String::new(), 0);
    for url in NOTABLE.find_iter(&text).filter(|found| found.as_str().starts_with("http")) {
        let address = escaped(url.as_str());
        html += &escaped(&text[done..url.start()]);
        html += &format!(
            r#"<a href="{address}" target="_blank" rel="noopener noreferrer nofollow">{address}</a>"#
        );
        done = url.end();
    }
    html + &escaped(&text[done..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_gets_no_field_names_and_a_name_keeps_its_case() {
        for (message, shown) in [
            ("main is the default branch", "main is the default branch"),
            ("a@example.com closed the session", "a@example.com closed the session"),
            ("work is a protected branch", "work is a protected branch"),
            ("a/b collides with a", "a/b collides with a"),
            ("the session is not open", "The session is not open"),
            ("spec.suspend is set, so it waits", "The session is set to stay suspended, so it waits"),
            (
                "fix is held by the session web-27c16b0a27c16b0a (a@example.com); an admin can take the branch with \
                 takeBranch (take_branch in the API)",
                "fix is held by a session of a@example.com; an admin can take the branch",
            ),
            ("allowed[0]: \"a,\" is not an email address", "\"a,\" is not an email address"),
        ] {
            assert_eq!(plain(message), shown);
        }
    }

    #[test]
    fn an_address_is_a_link_and_markup_stays_text() {
        let html = html("<b> see https://example.com/pulls/1?a=1&b='c.");
        assert!(
            html.starts_with(r#"&#60;b&#62; see <a href="https://example.com/pulls/1?a=1&#38;b=&#39;c""#),
            "{html}"
        );
        assert!(html.ends_with("</a>."), "{html}");
    }
}
