//! Runs a turn that only plans. Nothing is committed or pushed, and the checkout is left as it was.

use hangar_domain::companion::{Ending, Finish, Turn};
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::text::truncate;
use tokio::time::timeout;

use super::state::{LAST_SAVE_TIMEOUT, SessionState};
use crate::api::console::Console;
use crate::checkout::Mark;

impl SessionState<'_> {
    pub async fn run_plan(&mut self, turn: &Turn, console: &Console) -> Result<Finish, Cause> {
        let (host, seconds, mut mark) = (self.host, self.timeout_seconds, None);
        let work = async {
            let request = self.catch_up(turn, console).await?;
            // On a person's own machine a change may be the person's, so none is taken back.
            if host.is_ephemeral {
                mark = self.checkout.mark().await.ok();
            }
            self.ask(&request, turn, console).await
        };
        let answer = host.run_until_stopped(seconds, console, work).await;
        if let Err((ending, _)) = &answer {
            self.stop_agent(*ending).await;
        }
        let mut notices = Vec::new();
        if let Some(mark) = &mark {
            notices.extend(self.take_back_changes(mark).await);
        }
        // The checkpoint keeps the conversation, and whatever earlier turns left unpushed.
        notices.extend(
            self.checkpoints.save(&self.checkout, Some(self.unpushed_turn.unwrap_or(turn.id))).await?,
        );
        notices.extend(self.hand_back_files(turn.id).await);
        let (phase, cause) = match &answer {
            Err(stopped) => stopped.clone(),
            Ok(answer) if answer.is_error => {
                (Ending::Failed, Cause::new(Reason::AgentError, truncate(&answer.reply, 1024)))
            }
            Ok(_) => (
                Ending::Succeeded,
                Cause::new(Reason::Succeeded, "the agent made a plan, and changed nothing"),
            ),
        };
        let (reply, usage) = answer.ok().map(|answer| (answer.reply, answer.usage)).unzip();
        let commit = self.checkout.forge_tip().await;
        Ok(Finish {
            phase,
            cause,
            reply,
            commit,
            start_commit: None,
            usage,
            changes: None,
            check: None,
            unpushed: None,
            notices,
        })
    }

    /// The CLI asks before it changes something in plan mode, but not for a hook, or for a command that the
    /// repository's settings allow. Returns a notice if one of those changed the checkout.
    async fn take_back_changes(&self, mark: &Mark) -> Option<String> {
        let outcome = timeout(LAST_SAVE_TIMEOUT, self.checkout.return_to(mark)).await;
        match outcome.map_err(Into::into).flatten() {
            Ok(false) => None,
            Ok(true) => {
                Some("the checkout changed while the agent planned, and was put back as it was".into())
            }
            Err(error) => Some(format!("the checkout may have changed while the agent planned: {error:#}")),
        }
    }
}
