//! Replying to a dispatch: steering it, answering its question, approving its plan, undoing it and retrying it.

use hangar_domain::api::Dispatch;
use hangar_domain::brief::Brief;
use hangar_domain::ids::{AttachmentId, DispatchId, MessageId, RoomId};
use hangar_domain::inbox::{InboxAnswer, Question};
use hangar_domain::token::TokenHash;
use sqlx::{query, query_scalar};

use super::attachments::uuids;
use super::messages::ignore_duplicate;
use super::{AppStore, Person};
use crate::{Decision, Result, into_decision, storable};

impl Person {
    pub async fn steer(
        &self,
        dispatch: DispatchId,
        message: MessageId,
        brief: &Brief,
        attachments: &[AttachmentId],
    ) -> Result<Decision<()>> {
        let query = query_scalar("SELECT app_steer($1, $2, $3, $4, $5)").bind(dispatch.0).bind(message.0);
        let query = query.bind(&brief.request).bind(&brief.text).bind(uuids(attachments));
        ignore_duplicate(self.call(query).await).map(into_decision)
    }

    /// The room shows `said`. `brief` has the questions and the answers as one request.
    pub async fn answer(
        &self,
        dispatch: DispatchId,
        said: &str,
        brief: &Brief,
        answer: &InboxAnswer,
    ) -> Result<Decision<()>> {
        let query = query_scalar("SELECT app_answer($1, $2, $3, $4)").bind(dispatch.0);
        Ok(into_decision(self.call(query.bind(said).bind(&brief.text).bind(storable(answer))).await?))
    }

    /// Queues the turn that carries out a plan. The room shows `said`, and the agent gets `brief`.
    pub async fn approve(&self, plan: DispatchId, said: &str, brief: &Brief) -> Result<Decision<DispatchId>> {
        let id = DispatchId::random();
        let query = query_scalar("SELECT app_approve($1, $2, $3, $4)").bind(plan.0).bind(id.0);
        Ok(into_decision(self.call(query.bind(said).bind(&brief.text)).await?).map(|()| id))
    }

    /// Queues the turn that reverts what a dispatch pushed.
    pub async fn undo(&self, dispatch: DispatchId) -> Result<Decision<DispatchId>> {
        let id = DispatchId::random();
        let query = query_scalar("SELECT app_undo($1, $2)").bind(dispatch.0).bind(id.0);
        Ok(into_decision(self.call(query).await?).map(|()| id))
    }

    /// Queues a turn with the brief of one that failed.
    pub async fn retry(&self, dispatch: DispatchId) -> Result<Decision<DispatchId>> {
        let id = DispatchId::random();
        let query = query_scalar("SELECT app_retry($1, $2)").bind(dispatch.0).bind(id.0);
        Ok(into_decision(self.call(query).await?).map(|()| id))
    }

    /// Lists the dispatches in a room that a person may want to reply to: those that have not ended, the one that ran
    /// last, and the newest, which may have failed before it ran.
    pub async fn awaiting_replies(&self, room: RoomId) -> Result<Vec<Dispatch>> {
        let query = query_scalar(
            "WITH recent AS (SELECT id, position, started_at, finished_at FROM dispatches WHERE id = ANY (ARRAY(
               SELECT dispatch_id FROM messages WHERE room_id = $1 AND author_kind = 'user' ORDER BY number DESC LIMIT 200)))
             SELECT to_jsonb(d) FROM api_dispatches d WHERE id = ANY (ARRAY(
               (SELECT id FROM recent WHERE finished_at IS NULL ORDER BY started_at LIMIT 20) UNION ALL
               (SELECT id FROM recent ORDER BY position DESC LIMIT 1) UNION ALL
               (SELECT id FROM recent WHERE started_at IS NOT NULL AND finished_at IS NOT NULL ORDER BY started_at DESC LIMIT 1)))
             ORDER BY position",
        );
        self.read(query.bind(room.0)).await
    }
}

impl AppStore {
    /// Shows the agent's question to people. `None` says that the agent has stopped waiting.
    pub async fn ask(
        &self,
        token: &TokenHash,
        dispatch: DispatchId,
        question: Option<&Question>,
    ) -> Result<Decision<()>> {
        let query = query_scalar("SELECT companion_ask($1, $2, $3)").bind(token.as_bytes()).bind(dispatch.0);
        Ok(into_decision(query.bind(question.map(storable)).fetch_one(&self.pool).await?))
    }

    /// Records that the agent has read an item of a dispatch's inbox.
    pub async fn mark_read(&self, token: &TokenHash, dispatch: DispatchId, number: i32) -> Result<()> {
        let query = query("SELECT companion_mark_read($1, $2, $3)").bind(token.as_bytes());
        query.bind(dispatch.0).bind(number).execute(&self.pool).await?;
        Ok(())
    }
}
