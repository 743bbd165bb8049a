//! Turns a Slack message back into the text that its author typed.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Matches a link or a mention, as in `<TARGET>` or `<TARGET|LABEL>`. Slack escapes every other angle bracket.
static MARKUP: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"<([^<>|]+)(?:\|([^<>]*))?>").expect("the pattern is valid"));
static REPOSITORY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)^\s*repo(?:sitory)?[:=] ?([a-z0-9](?:[-.a-z0-9]*[a-z0-9])?),?(?:\s+|$)")
        .expect("the pattern is valid")
});

/// Leaves out the mentions of the bot.
pub fn as_typed(text: &str, bot_user: &str) -> String {
    let plain = MARKUP.replace_all(text, |found: &Captures<'_>| {
        match (&found[1], found.get(2).map(|label| label.as_str())) {
            (target, _) if target.strip_prefix('@') == Some(bot_user) => String::new(),
            (target, None) => target.strip_prefix('!').map_or(target.into(), |group| format!("@{group}")),
            (target, Some(label)) if target.starts_with('#') && !label.is_empty() => format!("#{label}"),
            // Slack makes a link of whatever looks like a host or an address, such as `main.rs`.
            (target, Some(label)) if target.starts_with(['@', '!']) || is_address_of(target, label) => {
                label.into()
            }
            (target, Some("")) => target.into(),
            (target, Some(label)) => format!("{label} ({target})"),
        }
    });
    plain.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").trim().into()
}

fn is_address_of(target: &str, label: &str) -> bool {
    matches!(target.strip_suffix(label), Some("" | "http://" | "https://" | "mailto:"))
}

/// Splits a leading `repo:NAME` off a request.
pub fn split_repository(request: &str) -> (Option<String>, &str) {
    REPOSITORY
        .captures(request)
        .map_or((None, request), |found| (Some(found[1].to_lowercase()), &request[found[0].len()..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_and_escapes_are_undone() {
        let sent = "<@UBOT> fix <http://main.rs|main.rs>: `a &lt; b &amp;&amp; c` &amp;lt; <https://example.com/?a=1&amp;b|b> <#C1|ops> <@U2> <!here>";
        assert_eq!(
            as_typed(sent, "UBOT"),
            "fix main.rs: `a < b && c` &lt; b (https://example.com/?a=1&b) #ops @U2 @here"
        );
    }

    #[test]
    fn only_a_leading_word_names_the_repository() {
        assert_eq!(split_repository("Repo: My-App, fix it"), (Some("my-app".into()), "fix it"));
        assert_eq!(split_repository("fix repo:app"), (None, "fix repo:app"));
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn what_slack_escapes_comes_back_as_typed(typed in r"(repo:|app|<|>|&|&lt;|&amp;|\||@UBOT|!here| |\PC){0,12}") {
            let sent = typed.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            prop_assert_eq!(as_typed(&format!("<@UBOT> {sent}"), "UBOT"), typed.trim());
            let unescaped = as_typed(&typed, "UBOT");
            prop_assert!(unescaped.ends_with(split_repository(&unescaped).1));
        }
    }
}
