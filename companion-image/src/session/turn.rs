//! Runs one turn. However the turn ends, its work is saved before the result is reported.

use hangar_domain::companion::{CommitRange, Finish, OutsideChange, Turn};
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;

use super::report::{self, Facts, Report};
use super::save::PUSH_RETRIES;
use super::state::SessionState;
use crate::agent::{Answer, Request};
use crate::api::console::Console;
use crate::checkout::Checkout;

impl SessionState<'_> {
    pub async fn run_turn(&mut self, turn: &Turn, console: &Console) -> Result<Finish, Cause> {
        let (host, mut start) = (self.host, None);
        let seconds = self.timeout_seconds;
        let work = async {
            if let Some(head_start) = self.head_start(turn) {
                return self.ask_with(head_start, turn, console, &mut start).await;
            }
            let request = self.catch_up(turn, console).await?;
            start = self.checkout.begin_turn().await;
            match &turn.undo {
                Some(range) => self.undo(turn, range).await,
                None => self.ask(&request, turn, console).await,
            }
        };
        let answer = host.run_until_stopped(seconds, console, work).await;
        if let Err((ending, cause)) = &answer
            && cause.reason() != Reason::UndoFailed
        {
            self.stop_agent(*ending).await;
        }
        // A session that has been closed no longer holds its branch, so it must not push.
        let outcome = console.revoked.run_until_cancelled(self.save(turn.id, PUSH_RETRIES)).await;
        let outcome =
            outcome.ok_or_else(|| Cause::new(Reason::Revoked, "the session or its sandbox has ended"))?;
        self.unpushed_turn = (!outcome.is_on_branch()).then_some(turn.id);
        if outcome.error.is_some() {
            self.checkout.clear_locks();
        }
        let checkpoint_warning =
            self.checkpoints.save(&self.checkout, outcome.needs_checkpoint().then_some(turn.id)).await?;
        if let Some(start) = &start {
            self.show_diff(start, console).await;
        }
        let forge_tip = self.checkout.forge_tip().await;
        let (changes, unpushed) = self.summarize(&outcome, forge_tip.as_deref()).await;
        for note in &outcome.saved.notes {
            console.note(note).await;
        }
        let branch = self.checkout.branch.as_str();
        let facts = Facts {
            branch,
            answer: &answer,
            outcome: &outcome,
            checkpoint_warning,
            is_ephemeral: host.is_ephemeral,
        };
        let Report { phase, cause, mut notices } = report::build(facts);
        notices.extend(self.hand_back_files(turn.id).await);
        let repeated = std::mem::replace(&mut self.last_notices, notices.clone());
        notices.retain(|notice| !repeated.contains(notice));
        let (reply, usage) = answer.ok().map(|answer| (answer.reply, answer.usage)).unzip();
        let commit = forge_tip.filter(|_| outcome.error.is_none());
        let has_pushed = outcome.is_on_branch() && commit.is_some() && commit != start;
        let start_commit = start.filter(|_| has_pushed).and_then(|start| start.parse().ok());
        Ok(Finish {
            phase,
            cause,
            reply,
            commit,
            start_commit,
            usage,
            changes,
            check: None,
            unpushed,
            notices,
        })
    }

    /// Brings the checkout up to date, and returns the turn's request with a note about any change from outside.
    pub async fn catch_up(&mut self, turn: &Turn, console: &Console) -> Result<Request, Cause> {
        let Some(change) = update_checkout(&mut self.checkout, turn, console).await else {
            return Ok(turn.into());
        };
        // A CLI reads the repository's instructions and git's status at startup, so its view is now stale.
        if std::mem::take(&mut self.is_agent_prestarted) {
            self.agent.kill().await;
        }
        self.request_after(&change, turn, console).await
    }

    /// Reports a change from outside, and returns the turn's request with a note about it.
    pub async fn request_after(
        &self,
        change: &OutsideChange,
        turn: &Turn,
        console: &Console,
    ) -> Result<Request, Cause> {
        let brief = self.host.api.note_change(turn.id, change).await?;
        console.note(change.news().message).await;
        Ok(Request { brief, ..turn.into() })
    }

    pub async fn ask(&mut self, request: &Request, turn: &Turn, console: &Console) -> Result<Answer, Cause> {
        self.is_agent_prestarted = false;
        let asking = self.agent.ask(request, &turn.options, console);
        let answer = self.checkpoints.during(&self.checkout, turn.id, asking).await;
        self.after_asking(answer, console)
    }

    pub fn after_asking(
        &mut self,
        answer: anyhow::Result<Answer>,
        console: &Console,
    ) -> Result<Answer, Cause> {
        self.deadline += console.inbox.take_time_waited();
        answer.map_err(|error| Cause::new(Reason::AgentExited, format!("{error:#}")))
    }

    async fn undo(&self, turn: &Turn, range: &CommitRange) -> Result<Answer, Cause> {
        let reply = match self.checkout.revert(range, turn.id).await {
            Ok(Some(_)) => "Undid that turn with a revert commit.",
            Ok(None) => "That turn's changes are no longer on the branch, so there is nothing to undo.",
            Err(error) => {
                let message = format!(
                    "that turn cannot be undone with a revert, since {error}; ask the agent to undo it"
                );
                return Err(Cause::new(Reason::UndoFailed, message));
            }
        };
        Ok(Answer { reply: reply.into(), is_error: false, usage: Default::default() })
    }
}

/// Brings the checkout up to date with the forge, and returns any change from outside.
pub async fn update_checkout(
    checkout: &mut Checkout,
    turn: &Turn,
    console: &Console,
) -> Option<OutsideChange> {
    let update = async {
        checkout.set_author(turn.asker.as_ref()).await?;
        checkout.catch_up(turn.last_seen.as_ref()).await
    };
    match update.await {
        Ok(change) => change,
        // The turn goes on: the agent may not need the forge, and can repair a checkout that it broke.
        Err(error) => {
            console.note(format!("could not bring the checkout up to date: {error}")).await;
            None
        }
    }
}
