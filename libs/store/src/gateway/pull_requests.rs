//! The pull requests that the gateway reads from their forges, and the follow-ups that their events ask for.

use hangar_domain::agent::AgentKind;
use hangar_domain::ids::PullRequestId;
use hangar_domain::outcome::Cause;
use hangar_domain::pull_request::Standing;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{query, query_scalar};

use super::{GatewayStore, TaskRepository};
use crate::{Result, storable};

/// A pull request that is due to be read.
#[derive(Debug, Deserialize)]
pub struct DuePullRequest {
    pub id: PullRequestId,
    pub number: u64,
    /// How long ago anything last happened on it.
    pub quiet_seconds: u64,
    /// `None` while its Repository does not exist, or has no forge.
    pub repository: Option<TaskRepository>,
}

#[derive(Debug, Serialize)]
pub struct Reading {
    pub standing: Standing,
    /// Every event that the forge lists, oldest first. The database knows which of them are new.
    pub events: Vec<Event>,
    /// False if the forge refused to list the comments and the reviews.
    pub has_comments: bool,
    pub merged_by: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    /// A review or a comment.
    Review,
    Check,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Event {
    /// Identifies the event, and is the same in every reading.
    pub key: String,
    pub kind: EventKind,
    /// The sentence for the room. For a failed check, this is only the check's name.
    pub news: String,
    /// True if the event asks for a follow-up.
    pub asks: bool,
}

/// The events whose follow-up can start now.
#[derive(Debug, Serialize, Deserialize)]
pub struct DueFollowUp {
    pub kind: EventKind,
    pub keys: Vec<String>,
    /// For a job's pull request, the request that it began with.
    #[serde(skip_serializing)]
    pub purpose: Option<String>,
    /// How long ago Hangar saw the first of the events.
    #[serde(skip_serializing)]
    pub waiting_seconds: u64,
}

/// What the gateway found out about a due follow-up: the request for the agent, or the reason why there is none.
#[derive(Debug, Default, Serialize)]
pub struct FollowUp {
    pub asked_by: String,
    pub refusal: Option<Cause>,
    pub title: String,
    pub prompt: String,
    pub brief: String,
    /// The threads that wait for an answer.
    pub threads: Vec<String>,
    /// True if some of the request is in no thread.
    pub has_summary: bool,
    /// The agent that the review's mention names.
    pub agent: Option<AgentKind>,
}

impl GatewayStore {
    /// Leases the pull request that has been due for longest to this gateway, for two minutes.
    pub async fn next_pull_request(&self) -> Result<Option<DuePullRequest>> {
        let query = query_scalar::<_, Option<Json<_>>>("SELECT gateway_next_pull_request()");
        Ok(query.fetch_one(&self.pool).await?.map(|due| due.0))
    }

    pub async fn note_reading(&self, pull: PullRequestId, reading: &Reading) -> Result<Option<DueFollowUp>> {
        let query = query_scalar::<_, Option<Json<_>>>("SELECT gateway_note_reading($1, $2)").bind(pull.0);
        Ok(query.bind(storable(reading)).fetch_one(&self.pool).await?.map(|due| due.0))
    }

    /// Starts or refuses a follow-up, and returns the next one that is due.
    pub async fn decide_follow_up(
        &self,
        pull: PullRequestId,
        due: &DueFollowUp,
        follow_up: &FollowUp,
    ) -> Result<Option<DueFollowUp>> {
        let query = query_scalar::<_, Option<Json<_>>>("SELECT gateway_decide_follow_up($1, $2 || $3)");
        let query = query.bind(pull.0).bind(storable(due)).bind(storable(follow_up));
        Ok(query.fetch_one(&self.pool).await?.map(|due| due.0))
    }

    pub async fn end_reading(
        &self,
        pull: PullRequestId,
        pause_seconds: u64,
        trouble: Option<&str>,
    ) -> Result<()> {
        let query = query("SELECT gateway_end_reading($1, $2, $3)").bind(pull.0);
        query.bind(pause_seconds.cast_signed()).bind(trouble).execute(&self.pool).await?;
        Ok(())
    }
}
