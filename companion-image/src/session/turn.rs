//! Runs one turn. However the turn ends, its work is saved before the result is reported.

use hangar_domain::companion::{Finish, Turn};
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;

use super::report::{self, Facts, Report};
use super::save::PUSH_RETRIES;
use super::state::SessionState;
use crate::api::console::Console;
use crate::claude::Answer;

impl SessionState<'_> {
    pub async fn run_turn(&mut self, turn: &Turn, console: &Console) -> Result<Finish, Cause> {
        let (host, mut start) = (self.host, None);
        let answer =
            host.run_until_stopped(self.timeout_seconds, console, self.ask(turn, console, &mut start)).await;
        if answer.is_err() {
            self.agent_processes.kill();
            self.agent.kill().await;
            self.checkout.clear_locks();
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
        let repeated = std::mem::replace(&mut self.last_notices, notices.clone());
        notices.retain(|notice| !repeated.contains(notice));
        let (reply, usage) = answer.ok().map(|answer| (answer.reply, answer.usage)).unzip();
        let commit = forge_tip.filter(|_| outcome.error.is_none());
        Ok(Finish { phase, cause, reply, commit, usage, changes, check: None, unpushed, notices })
    }

    /// Brings the checkout up to date and runs the agent. Sets `start` to the branch's tip just before the agent
    /// begins.
    async fn ask(
        &mut self,
        turn: &Turn,
        console: &Console,
        start: &mut Option<String>,
    ) -> Result<Answer, Cause> {
        let mut brief = turn.brief.clone();
        let prepare = async {
            self.checkout.set_author(turn.asker.as_ref()).await?;
            self.checkout.catch_up(turn.last_seen.as_ref()).await
        };
        match prepare.await {
            Ok(None) => {}
            Ok(Some(change)) => {
                self.agent.kill_if_prestarted().await;
                brief = self.host.api.note_change(turn.id, &change).await?;
                console.note(change.news().message).await;
            }
            // The turn goes on: the agent may not need the forge, and can repair a checkout that it broke.
            Err(error) => console.note(format!("could not bring the checkout up to date: {error}")).await,
        }
        *start = self.checkout.begin_turn().await;
        let answer = self.checkpoints.during(&self.checkout, turn.id, self.agent.ask(&brief, console)).await;
        answer.map_err(|error| Cause::new(Reason::AgentExited, format!("{error:#}")))
    }
}
