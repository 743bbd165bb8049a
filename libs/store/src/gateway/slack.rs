//! The queue of what the gateway does in Slack.

use hangar_domain::companion::ConsoleEvent;
use hangar_domain::email::Email;
use hangar_domain::ids::{DispatchId, QuestionId, TaskId};
use hangar_domain::inbox::{InboxAnswer, Question};
use hangar_domain::options::DispatchOptions;
use hangar_domain::outcome::{Cause, DispatchPhase};
use hangar_domain::slack::{Click, Mention};
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{query, query_scalar};

use super::GatewayStore;
use crate::{Decision, Result, storable};

#[derive(Debug, Deserialize)]
pub struct Task {
    pub id: TaskId,
    attempt: i32,
    /// 1, unless the attempt before this one failed or was cut off. It may then have posted more than `state` says.
    pub tries: u32,
    pub channel: String,
    pub thread: String,
    /// The thread's last message that its open session has been told of.
    pub read_to: Option<String>,
    pub work: Work,
    pub state: Posted,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Mention(Mention),
    Click(Click),
    /// Keeps the thread up to date with a turn.
    Turn(DispatchId),
    Notice {
        text: String,
        link: String,
    },
    /// A message that only one user sees.
    Whisper {
        user: String,
        text: String,
        is_in_thread: bool,
    },
    Direct {
        email: Email,
        text: String,
        link: String,
    },
}

impl Work {
    /// A gateway leases only the kinds that it knows, so a newer one's tasks wait for it.
    const KINDS: [&str; 6] = ["mention", "click", "turn", "notice", "whisper", "direct"];
}

/// What has been posted about a turn, with the ids of those messages.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Posted {
    /// The message of progress, and what it says.
    pub progress: Option<(String, String)>,
    pub question: Option<(String, QuestionId)>,
    pub has_replied: bool,
}

/// What a channel may see of a turn.
#[derive(Debug, Deserialize)]
pub struct Turn {
    pub phase: DispatchPhase,
    pub page: String,
    /// True if the channel may not see the session's words. The fields below are then empty.
    pub is_withheld: bool,
    pub cause: Option<Cause>,
    pub reply: Option<String>,
    pub question: Option<Question>,
    /// The latest call of a tool.
    pub step: Option<ConsoleEvent>,
    pub can_open_pull_request: Option<bool>,
}

/// A mention or a click from someone whom Slack vouches for.
#[derive(Debug, Default, Serialize)]
pub struct Ruling {
    pub email: String,
    pub repository: Option<String>,
    pub title: String,
    pub prompt: String,
    pub brief: String,
    pub options: DispatchOptions,
    pub answer: Option<InboxAnswer>,
    /// Something that the user should know, although their request goes ahead.
    pub note: Option<String>,
}

impl GatewayStore {
    pub async fn next_slack_task(&self) -> Result<Option<Task>> {
        let query =
            query_scalar::<_, Option<Json<_>>>("SELECT gateway_next_slack_task($1)").bind(Work::KINDS);
        Ok(query.fetch_one(&self.pool).await?.map(|task| task.0))
    }

    /// With no `again_seconds`, the task ends.
    pub async fn end_slack_attempt(
        &self,
        task: &Task,
        posted: &Posted,
        again_seconds: Option<u32>,
        trouble: Option<&str>,
    ) -> Result<()> {
        let query =
            query("SELECT gateway_end_slack_attempt($1, $2, $3, $4, $5)").bind(task.id.0).bind(task.attempt);
        query
            .bind(storable(posted))
            .bind(again_seconds.map(i64::from))
            .bind(trouble)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    pub async fn decide_slack_mention(&self, task: TaskId, ruling: &Decision<Ruling>) -> Result<()> {
        let query = query("SELECT gateway_decide_slack_mention($1, $2)").bind(task.0);
        query.bind(storable(ruling)).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn decide_slack_click(&self, task: TaskId, ruling: &Decision<Ruling>) -> Result<()> {
        let query = query("SELECT gateway_decide_slack_click($1, $2)").bind(task.0);
        query.bind(storable(ruling)).execute(&self.pool).await?;
        Ok(())
    }

    /// Returns `None` unless the turn was asked for in this channel.
    pub async fn slack_turn(&self, turn: DispatchId, channel: &str) -> Result<Option<Turn>> {
        let query = query_scalar::<_, Option<Json<_>>>("SELECT gateway_slack_turn($1, $2)").bind(turn.0);
        Ok(query.bind(channel).fetch_one(&self.pool).await?.map(|turn| turn.0))
    }
}
