//! Gives the agent its prompt while the forge is still being asked whether the branch has moved, which it seldom has.
//! The model's answer is held back until that is known, so no tool runs on a stale checkout. If the branch has moved,
//! the answer is thrown away, and the turn starts over with a note about the change.

use std::time::Duration;

use hangar_domain::companion::Turn;
use hangar_domain::outcome::Cause;

use super::state::SessionState;
use super::turn::update_checkout;
use crate::agent::rewind::RewindPoint;
use crate::agent::{Answer, Request};
use crate::api::console::Console;
use crate::sandbox::answer_gate::AnswerGate;

/// For this long, git leaves the processor to the CLI, which is making its request. A model takes far longer to answer.
const LEAD: Duration = Duration::from_millis(50);

pub struct HeadStart<'a> {
    gate: &'a AnswerGate,
    point: RewindPoint,
    request: Request,
}

impl<'a> SessionState<'a> {
    pub fn head_start(&self, turn: &Turn) -> Option<HeadStart<'a>> {
        let request = Request::from(turn);
        // A CLI that has only just started has to wait anyway, and attachments would be downloaded twice.
        if turn.undo.is_some() || self.is_agent_prestarted || !request.files.is_empty() {
            return None;
        }
        let gate = self.host.answer_gate.as_ref()?;
        Some(HeadStart { gate, point: self.agent.rewind_point(&request)?, request })
    }

    /// Sets `start` to the commit at which the turn begins. If this is interrupted, [`Self::stop_agent`] opens the gate.
    pub async fn ask_with(
        &mut self,
        HeadStart { gate, point, request }: HeadStart<'_>,
        turn: &Turn,
        console: &Console,
        start: &mut Option<String>,
    ) -> Result<Answer, Cause> {
        gate.close();
        // Steering that the CLI took now would be lost if the turn started over.
        let held_steering = console.inbox.hold().await;
        let mut asking = self.agent.ask(&request, &turn.options, console);
        let mut updating = Box::pin(async {
            tokio::time::sleep(LEAD).await;
            let change = update_checkout(&mut self.checkout, turn, console).await;
            *start = self.checkout.begin_turn().await;
            change
        });
        let change = tokio::select! {
            biased;
            failure = &mut asking => {
                // A CLI that fails must not interrupt git.
                asking = Box::pin(std::future::ready(failure));
                updating.as_mut().await
            }
            change = &mut updating => change,
        };
        drop((updating, held_steering));
        let Some(change) = change else {
            gate.open();
            let answer = self.checkpoints.during(&self.checkout, turn.id, asking).await;
            return self.after_asking(answer, console);
        };
        drop(asking);
        self.agent.kill().await;
        gate.open();
        if let Err(error) = point.rewind() {
            tracing::warn!("the conversation will have this request twice: {error}");
        }
        let request = self.request_after(&change, turn, console).await?;
        self.ask(&request, turn, console).await
    }
}
