//! Decides how a turn ended, and says where its work is.

use hangar_domain::companion::Ending;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::text::truncate;

use super::host::Stopped;
use super::save::SaveOutcome;
use crate::agent::Answer;
use crate::checkout::left_out;

pub struct Facts<'a> {
    pub branch: &'a str,
    pub answer: &'a Result<Answer, Stopped>,
    pub outcome: &'a SaveOutcome,
    /// A warning about what the checkpoint lacks.
    pub checkpoint_warning: Option<String>,
    /// True in a sandbox, whose disk is lost when it ends.
    pub is_ephemeral: bool,
}

pub struct Report {
    pub phase: Ending,
    pub cause: Cause,
    /// What the room and the agent must hear besides. The message of a failed turn already reaches both.
    pub notices: Vec<String>,
}

pub fn build(facts: Facts<'_>) -> Report {
    let Facts { branch, answer, outcome, .. } = facts;
    let (phase, cause) = match answer {
        Err(stopped) => stopped.clone(),
        Ok(answer) if answer.is_error => {
            (Ending::Failed, Cause::new(Reason::AgentError, truncate(&answer.reply, 1024)))
        }
        Ok(_) if outcome.error.is_some() => {
            (Ending::Failed, Cause::new(Reason::PushFailed, "the agent finished"))
        }
        Ok(_) if !outcome.is_on_branch() => {
            (Ending::Failed, Cause::new(Reason::NotOnBranch, "the agent finished"))
        }
        Ok(_) => (Ending::Succeeded, Cause::new(Reason::Succeeded, "the agent finished")),
    };
    let whereabouts = match (&outcome.error, &outcome.saved.off_branch) {
        (Some(error), _) => Some(format!(
            "its work is not on the forge yet, but is in the agent's checkout, and the push will be tried again while the \
             session has a sandbox: {}",
            truncate(error, 1500)
        )),
        (None, Some(off_branch)) => {
            let copy = off_branch
                .saved_as
                .as_ref()
                .map(|name| format!(" and on the branch {name}"))
                .unwrap_or_default();
            Some(format!(
                "its work is not on {branch}, but is in the agent's checkout{copy}: {}",
                off_branch.why
            ))
        }
        (None, None) => None,
    };
    let omissions = left_out::describe(&outcome.saved.left_out, facts.is_ephemeral);
    let others = outcome.saved.other_commits.iter().cloned();
    let warnings: Vec<_> =
        whereabouts.into_iter().chain(facts.checkpoint_warning).chain(omissions).chain(others).collect();
    let summary = [std::slice::from_ref(&cause.message), &outcome.saved.notes].concat().join("; ");
    let message =
        warnings.iter().fold(summary, |message, warning| format!("{message}. {}", capitalized(warning)));
    Report {
        phase,
        cause: cause.with_message(message),
        notices: if phase == Ending::Failed { Vec::new() } else { warnings },
    }
}

fn capitalized(sentence: &str) -> String {
    let mut letters = sentence.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkout::left_out::Why;
    use crate::checkout::{OffBranch, Saved};

    fn report(answer: Result<Answer, Stopped>, saved: Saved, error: Option<&str>) -> (String, Vec<String>) {
        let outcome = SaveOutcome { saved, error: error.map(Into::into) };
        let facts = Facts {
            branch: "topic",
            answer: &answer,
            outcome: &outcome,
            checkpoint_warning: None,
            is_ephemeral: true,
        };
        let Report { phase, cause, notices } = build(facts);
        (format!("{phase:?} {}: {cause}", cause.reason), notices)
    }

    fn answer(is_error: bool) -> Result<Answer, Stopped> {
        Ok(Answer { reply: "API Error: 402".into(), is_error, usage: Default::default() })
    }

    #[test]
    fn a_turn_succeeds_only_if_the_agent_did_and_its_work_is_on_the_branch() {
        let pushed = || Saved { notes: vec!["pushed topic".into()], ..Saved::default() };
        assert_eq!(
            report(answer(false), pushed(), None).0,
            "Succeeded Succeeded: the agent finished; pushed topic"
        );
        assert_eq!(report(answer(true), pushed(), None).0, "Failed AgentError: API Error: 402; pushed topic");
        let unsaved = report(answer(false), Saved::default(), Some("no forge")).0;
        assert!(unsaved.starts_with("Failed PushFailed") && unsaved.ends_with("no forge"), "{unsaved}");

        let elsewhere = || {
            let off_branch = OffBranch { why: "a conflict".into(), saved_as: Some("hangar/saved/x".into()) };
            Saved { off_branch: Some(off_branch), ..Saved::default() }
        };
        let whereabouts = "its work is not on topic, but is in the agent's checkout and on the branch hangar/saved/x: a conflict";
        let sentence = whereabouts.replacen("its", "Its", 1);
        assert_eq!(
            report(answer(false), elsewhere(), None),
            (format!("Failed NotOnBranch: the agent finished. {sentence}"), vec![])
        );
        let cancelled =
            report(Err((Ending::Cancelled, Cause::new(Reason::Cancelled, "cancelled"))), elsewhere(), None);
        assert_eq!(
            cancelled,
            (format!("Cancelled Cancelled: cancelled. {sentence}"), vec![whereabouts.into()])
        );
    }

    #[test]
    fn what_is_left_out_of_a_successful_save_is_announced() {
        let saved = Saved { left_out: vec![Why::TooLarge.of("big.bin")], ..Saved::default() };
        let (summary, notices) = report(answer(false), saved, None);
        assert!(summary.starts_with("Succeeded") && summary.ends_with(&notices[0]), "{summary}");
        assert!(
            notices[0].contains("big.bin") && notices[0].contains("lost when the sandbox ends"),
            "{notices:?}"
        );
    }
}
