//! The API's routes, as typed methods.

use std::collections::BTreeMap;

use bytes::Bytes;
use hangar_domain::api::{
    ConsoleEntry, Dispatch, Identity, Message, Page, Repository, Room, Session, TerminalLogin, WorkFilter,
};
use hangar_domain::attachment::Attachment;
use hangar_domain::diff::BranchDiff;
use hangar_domain::ids::{AttachmentId, DispatchId, MessageId, RoomId, SessionId};
use hangar_domain::options::ModelChoice;
use hangar_domain::pull_request::PullRequestChoice;
use reqwest::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::transport::Repeat;
use crate::{Client, Object, Result};

const MAX_PAGE: usize = 500;

/// What a job and a turn have in common. Because of its `id`, it starts only once however often it is sent.
#[derive(Serialize)]
pub struct Request {
    pub id: DispatchId,
    pub prompt: String,
    pub interactive: bool,
    pub attachments: Vec<AttachmentId>,
    #[serde(flatten)]
    pub choice: ModelChoice,
}

impl Request {
    pub fn new(prompt: &str) -> Self {
        let (id, choice) = (DispatchId::random(), ModelChoice::default());
        Self { id, prompt: prompt.into(), interactive: false, attachments: Vec::new(), choice }
    }
}

#[derive(Serialize)]
pub struct NewSession {
    pub repository: String,
    pub title: Option<String>,
    pub branch: Option<String>,
    pub base_branch: Option<String>,
    #[serde(flatten)]
    pub choice: ModelChoice,
}

impl Client {
    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.json(Repeat::Safe, || self.request(Method::GET, path)).await
    }

    pub(crate) async fn post<T: DeserializeOwned>(
        &self,
        repeat: Repeat,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        self.json(repeat, || self.request(Method::POST, path).json(body)).await
    }

    pub(crate) async fn delete(&self, path: &str) -> Result<()> {
        self.bytes(Repeat::Safe, || self.request(Method::DELETE, path)).await.map(drop)
    }

    /// Reads up to `most` items of a list, over as many pages as that takes.
    pub(crate) async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        filter: &impl Serialize,
        most: usize,
    ) -> Result<Vec<T>> {
        let (mut items, mut cursor) = (Vec::new(), None);
        while items.len() < most {
            let paging =
                [("limit", Some((most - items.len()).min(MAX_PAGE).to_string())), ("cursor", cursor)];
            let page: Page<T> = self
                .json(Repeat::Safe, || self.request(Method::GET, path).query(filter).query(&paging))
                .await?;
            items.extend(page.items);
            cursor = page.next;
            if cursor.is_none() {
                break;
            }
        }
        Ok(items)
    }

    pub async fn start_login(&self) -> Result<TerminalLogin> {
        self.post(Repeat::Safe, "terminal-logins", &()).await
    }

    pub async fn revoke_token(&self) -> Result<()> {
        self.delete("me/token").await
    }

    pub async fn me(&self) -> Result<Object<Identity>> {
        self.get("me").await
    }

    pub async fn repositories(&self) -> Result<Vec<Repository>> {
        self.list("repositories", &(), usize::MAX).await
    }

    /// Repeating an upload is harmless, since Hangar removes a file that is never sent.
    pub async fn upload(&self, name: &str, content: Bytes) -> Result<Attachment> {
        self.json(Repeat::Safe, || {
            self.request(Method::POST, "attachments").query(&[("name", name)]).body(content.clone())
        })
        .await
    }

    pub async fn submit_job(
        &self,
        repository: &str,
        branch: Option<&str>,
        request: &Request,
    ) -> Result<Object<Dispatch>> {
        let mut body = json!(request);
        (body["repository"], body["branch"]) = (json!(repository), json!(branch));
        self.post(Repeat::Safe, "jobs", &body).await
    }

    pub async fn jobs(&self, filter: &WorkFilter, most: usize) -> Result<Vec<Object<Dispatch>>> {
        self.list("jobs", filter, most).await
    }

    pub async fn open_session(&self, wanted: &NewSession) -> Result<Object<Session>> {
        self.post(Repeat::Unsafe, "sessions", wanted).await
    }

    pub async fn sessions(&self, filter: &WorkFilter, most: usize) -> Result<Vec<Object<Session>>> {
        self.list("sessions", filter, most).await
    }

    pub async fn session(&self, id: SessionId) -> Result<Object<Session>> {
        self.get(&format!("sessions/{id}")).await
    }

    pub async fn close_session(&self, id: SessionId) -> Result<()> {
        self.delete(&format!("sessions/{id}")).await
    }

    pub async fn diff(&self, id: SessionId) -> Result<Object<BranchDiff>> {
        self.get(&format!("sessions/{id}/diff")).await
    }

    pub async fn open_pull_request(
        &self,
        id: SessionId,
        choice: &PullRequestChoice,
    ) -> Result<Object<Session>> {
        self.post(Repeat::Safe, &format!("sessions/{id}/pull-request"), choice).await
    }

    /// Returns the agent's transcript, gzipped.
    pub async fn conversation(&self, id: SessionId) -> Result<Bytes> {
        self.bytes(Repeat::Safe, || self.request(Method::POST, &format!("sessions/{id}/conversation"))).await
    }

    pub async fn queue_turn(
        &self,
        session: SessionId,
        request: &Request,
        is_plan: bool,
    ) -> Result<Object<Dispatch>> {
        let mut body = json!(request);
        body["plan"] = json!(is_plan);
        self.post(Repeat::Safe, &format!("sessions/{session}/dispatches"), &body).await
    }

    /// Lists a session's turns, newest first.
    pub async fn turns(&self, session: SessionId, most: usize) -> Result<Vec<Object<Dispatch>>> {
        self.list(&format!("sessions/{session}/dispatches"), &(), most).await
    }

    pub async fn dispatch(&self, id: DispatchId) -> Result<Object<Dispatch>> {
        self.get(&format!("dispatches/{id}")).await
    }

    pub async fn cancel(&self, id: DispatchId) -> Result<Object<Dispatch>> {
        self.post(Repeat::Safe, &format!("dispatches/{id}/cancel"), &()).await
    }

    pub async fn steer(&self, id: DispatchId, prompt: &str) -> Result<Message> {
        let body = json!({"id": MessageId::random(), "prompt": prompt});
        self.post(Repeat::Safe, &format!("dispatches/{id}/steer"), &body).await
    }

    /// Repeating an answer is refused with `NoQuestion`, because the first one wins.
    pub async fn answer(
        &self,
        id: DispatchId,
        answers: &BTreeMap<String, String>,
    ) -> Result<Object<Dispatch>> {
        self.post(Repeat::Safe, &format!("dispatches/{id}/answer"), &json!({"answers": answers})).await
    }

    /// Reads the console's entries after the one numbered `after`. Those of a kind that is newer than this build are
    /// left out.
    pub async fn console(&self, id: DispatchId, after: Option<u32>) -> Result<Vec<ConsoleEntry>> {
        let (mut entries, mut cursor) =
            (Vec::new(), Some(after.map(|number| number.to_string()).unwrap_or_default()));
        while let Some(after) = cursor {
            let page: Page<Value> =
                self.get(&format!("dispatches/{id}/console?limit={MAX_PAGE}&cursor={after}")).await?;
            entries.extend(page.items.into_iter().filter_map(|entry| serde_json::from_value(entry).ok()));
            cursor = page.next;
        }
        Ok(entries)
    }

    pub async fn message(&self, id: MessageId) -> Result<Message> {
        self.get(&format!("messages/{id}")).await
    }

    pub async fn room(&self, id: RoomId) -> Result<Room> {
        self.get(&format!("rooms/{id}")).await
    }
}
