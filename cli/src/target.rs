//! Finds the session or the job that a person names.

use anyhow::Result;
use hangar_client::{Client, Object};
use hangar_domain::api::{Dispatch, Session, WorkFilter};
use hangar_domain::ids::{DispatchId, RoomId, SessionId};
use hangar_domain::reason::Reason;
use serde_json::Value;
use uuid::Uuid;

use crate::clone;
use crate::exit::Failure;

pub const MIN_ID_CHARACTERS: usize = 4;
const MAX_CANDIDATES: usize = 10;

#[derive(clap::Args)]
pub struct Named {
    /// A session or a job: its id or the start of it, its branch, or its page's address. The default is this clone's
    /// branch
    #[arg(value_name = "SESSION")]
    pub name: Option<String>,
}

pub enum Target {
    Session(Box<Object<Session>>),
    /// A job, or one turn that was named by its whole id.
    Dispatch(Box<Object<Dispatch>>),
}

impl Target {
    pub fn json(&self) -> &Value {
        match self {
            Self::Session(session) => &session.json,
            Self::Dispatch(dispatch) => &dispatch.json,
        }
    }

    /// A job counts as a session with its own id, as far as its branch's diff goes.
    pub fn session_id(&self) -> SessionId {
        match self {
            Self::Session(session) => session.id,
            Self::Dispatch(dispatch) => dispatch.session_id.unwrap_or(SessionId(dispatch.id.0)),
        }
    }

    fn has_ended(&self) -> bool {
        match self {
            Self::Session(session) => session.closed_at.is_some(),
            Self::Dispatch(dispatch) => dispatch.phase.is_final(),
        }
    }

    fn repository(&self) -> &str {
        match self {
            Self::Session(session) => &session.repository,
            Self::Dispatch(dispatch) => &dispatch.repository,
        }
    }

    pub fn into_session(self) -> Result<Object<Session>> {
        match self {
            Self::Session(session) => Ok(*session),
            Self::Dispatch(_) => Err(Failure::Usage("this takes a session, and not a job or a turn; a job can be continued as a session on its page".into()).into()),
        }
    }
}

impl Named {
    pub async fn find(self, client: &Client) -> Result<Target> {
        let current_branch =
            || clone::git(&["branch", "--show-current"]).ok().filter(|branch| !branch.is_empty());
        let name = self
            .name
            .or_else(current_branch)
            .ok_or(Failure::Usage("name a session or a job; hangar list shows them".into()))?;
        let name = name.trim();
        let last_segment =
            name.split(['?', '#']).next().unwrap_or_default().trim_end_matches('/').rsplit('/').next();
        let id = if name.contains("://") { last_segment } else { Some(name) }.and_then(|id| id.parse().ok());
        let found = match id {
            Some(id) => by_id(client, id).await?,
            None => by_name(client, name).await?,
        };
        Ok(found.ok_or_else(|| {
            Failure::Refused(format!(
                "no session or job that you may see is called {name}; hangar list shows them"
            ))
        })?)
    }
}

fn if_found<T>(result: hangar_client::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.reason() == Some(Reason::NotFound) => Ok(None),
        other => Ok(Some(other?)),
    }
}

async fn by_id(client: &Client, id: Uuid) -> Result<Option<Target>> {
    let of_room = if_found(client.room(RoomId(id)).await)?.and_then(|room| room.session);
    let id = of_room.map_or(id, |session| session.id.0);
    if let Some(dispatch) = if_found(client.dispatch(DispatchId(id)).await)? {
        return Ok(Some(Target::Dispatch(dispatch.into())));
    }
    Ok(if_found(client.session(SessionId(id)).await)?.map(|session| Target::Session(session.into())))
}

/// Lists what matches, newest first, with sessions before jobs.
async fn matching(client: &Client, filter: WorkFilter) -> Result<Vec<Target>> {
    let sessions = client
        .sessions(&filter, MAX_CANDIDATES)
        .await?
        .into_iter()
        .map(|session| Target::Session(session.into()));
    Ok(sessions
        .chain(
            client.jobs(&filter, MAX_CANDIDATES).await?.into_iter().map(|job| Target::Dispatch(job.into())),
        )
        .collect())
}

async fn by_name(client: &Client, name: &str) -> Result<Option<Target>> {
    let mut found = Vec::new();
    if name.len() >= MIN_ID_CHARACTERS {
        found = matching(client, WorkFilter { id: Some(name.into()), ..WorkFilter::default() }).await?;
    }
    let mut is_ambiguous = found.len() > 1;
    if found.is_empty() && !name.is_empty() {
        // Inside a clone, a branch's name means a branch of that repository.
        let here = clone::repositories_of_origin(client).await?;
        found = matching(client, WorkFilter { branch: Some(name.into()), ..WorkFilter::default() }).await?;
        found.retain(|one| {
            here.is_empty() || here.iter().any(|repository| repository.name == one.repository())
        });
        is_ambiguous = here.is_empty() && found.iter().any(|one| one.repository() != found[0].repository());
    }
    if is_ambiguous {
        let ids =
            Vec::from_iter(found.iter().map(|one| format!("{} in {}", one.session_id(), one.repository())));
        return Err(Failure::Usage(format!("{name} could be any of these:\n{}", ids.join("\n"))).into());
    }
    Ok(found.into_iter().min_by_key(Target::has_ended))
}
