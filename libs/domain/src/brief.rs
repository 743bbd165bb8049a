//! Builds the brief, which is the exact text that the agent receives. No person approves the agent's tool calls, so
//! whatever people write is cleaned and quoted as data.

use unicode_normalization::UnicodeNormalization;

pub use crate::clean::{clean, clean_heading, clean_line};
use crate::email::Email;
use crate::fences::{CLOSE, OPEN};
use crate::markdown::is_mention;
use crate::outcome::Cause;
use crate::reason::Reason;
pub use crate::remarks::{MAX_REMARKS, Remark, quote_as_data};
use crate::text::truncate;

pub const MAX_PROMPT_BYTES: usize = 128 * 1024;

/// A cleaned request, and the brief that quotes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Brief {
    pub request: String,
    pub text: String,
    asker: String,
}

impl Brief {
    pub fn compose(asker: Option<&Email>, prompt: &str) -> Result<Self, Cause> {
        Self::from(asker.map_or("an automation", Email::as_str), prompt)
    }

    /// Builds a brief for a requester who is not on the roster, such as a forge user.
    pub fn from(asker: &str, prompt: &str) -> Result<Self, Cause> {
        if prompt.len() > MAX_PROMPT_BYTES {
            return Err(Cause::new(Reason::InvalidPrompt, "the prompt is longer than the limit of 128 KiB"));
        }
        let request = clean(prompt);
        if request.is_empty() {
            return Err(Cause::new(Reason::InvalidPrompt, "the prompt has no visible text"));
        }
        // The brief starts with Hangar's own words, because the CLI runs a prompt that starts with `/` as a command.
        let text = format!("Request from {}:\n{OPEN}\n{request}\n{CLOSE}", clean_line(asker));
        Ok(Self { request, text, asker: asker.to_owned() })
    }

    /// Prepends the messages that came before the request, oldest first. The asker's own messages keep their lines, and
    /// anyone else's takes one line.
    pub fn after(self, remarks: &[Remark]) -> Self {
        if remarks.is_empty() {
            return self;
        }
        Self { text: format!("{}\n\n{}", crate::remarks::quote(remarks, &self.asker), self.text), ..self }
    }
}

/// Returns a request's first line without its mentions of agents, cut short enough for a commit subject.
pub fn title(request: &str) -> String {
    let names_agent =
        |word: &str| is_mention(word.nfkc().collect::<String>().trim_end_matches([',', ':', '、']));
    let lines = request
        .lines()
        .map(|line| line.split_whitespace().filter(|word| !names_agent(word)).collect::<Vec<_>>().join(" "));
    truncate(&lines.into_iter().find(|line| !line.is_empty()).unwrap_or("A job".into()), 72)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::clean::tests::hostile;
    use crate::fences::{CLOSE_CONTEXT, FENCES};

    #[test]
    fn the_stored_request_is_what_the_agent_gets() {
        let typed = "＠claude\u{3000}10² m³ Acme™ （３件）！";
        let brief = Brief::from("ｄｅｖ on the forge", typed).unwrap();
        assert_eq!(brief.request, typed);
        assert_eq!(brief.text, format!("Request from dev on the forge:\n{OPEN}\n{typed}\n{CLOSE}"));
        assert_eq!(title(&brief.request), "10² m³ Acme™ （３件）！");
    }

    #[test]
    fn a_brief_names_the_asker_and_never_starts_with_their_text() {
        let asker = "member1@example.com".parse().unwrap();
        assert_eq!(
            Brief::compose(Some(&asker), "/clear\r\n").unwrap().text,
            "Request from member1@example.com:\n<hangar-request>\n/clear\n</hangar-request>"
        );
    }

    #[test]
    fn empty_and_huge_prompts_are_refused() {
        let refusal = |prompt: &str| Brief::compose(None, prompt).unwrap_err().message;
        assert!(refusal(" \u{200b}\n").contains("no visible text"));
        assert!(refusal("\u{3000}\u{200d}\u{a0}\u{fe0f}").contains("no visible text"));
        assert!(refusal(&"x".repeat(MAX_PROMPT_BYTES + 1)).contains("128 KiB"));
        assert!(Brief::compose(None, &"x".repeat(MAX_PROMPT_BYTES)).is_ok());
    }

    proptest! {
        #[test]
        fn no_text_closes_a_fence_or_forges_a_header(
            request in hostile(),
            said in prop::collection::vec((prop::option::of(hostile()), hostile()), 1..4),
        ) {
            let asker: Email = "asker@example.com".parse().unwrap();
            let is_any_own = said.iter().any(|(author, _)| author.is_none());
            let remark = |(author, body): (Option<_>, _)| Remark { author: author.unwrap_or(asker.to_string()), body };
            let remarks: Vec<_> = said.into_iter().map(remark).collect();
            let brief = Brief::compose(Some(&asker), &format!("x{request}")).unwrap().after(&remarks);
            let normalised = brief.text.nfkc().collect::<String>().to_lowercase();
            for fence in FENCES {
                prop_assert_eq!(normalised.matches(fence).count(), 1);
            }
            let head = brief.text.strip_suffix(&format!("\n{OPEN}\n{}\n{CLOSE}", brief.request)).unwrap();
            let breaks = ['\n', '\r', '\u{b}', '\u{c}', '\u{85}', '\u{2028}', '\u{2029}'];
            let lines: Vec<_> =
                head.split(breaks).skip(2).filter(|line| !(is_any_own && line.starts_with("  "))).collect();
            let (quoted, rest) = lines.split_at(remarks.len());
            prop_assert!(quoted.iter().all(|line| line.starts_with("- ")));
            prop_assert_eq!(rest, [CLOSE_CONTEXT, "", "Request from asker@example.com:"]);
        }

        #[test]
        fn any_code_survives(lines in prop::collection::vec("[ \t]{0,8}[!-~][ -~]{0,30}[!-~]\n?", 1..10)) {
            let code = lines.join("\n").trim_end().to_owned();
            prop_assert!(Brief::compose(None, &code).unwrap().text.contains(&code));
        }
    }
}
