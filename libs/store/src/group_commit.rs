//! Lets many small writes share one commit.
//!
//! Postgres commits the transactions that send notifications one at a time, and each waits for the disk. So whatever
//! arrives while one commit runs goes into the next. A write that finds no commit running waits for nothing.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;
use sqlx::types::Json;
use sqlx::{PgPool, query_scalar};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

const MAX_WRITES: usize = 128;
/// A larger write would delay the others by more than it saves.
const MAX_WRITE_BYTES: usize = 64 * 1024;
/// If a shared commit takes this long, as on a connection that has gone silent, each caller tries by itself.
const PATIENCE: Duration = Duration::from_secs(2);

/// A write's JSON text, and where its answer goes.
type Write = (String, oneshot::Sender<Value>);

#[derive(Clone)]
pub(crate) struct GroupCommit(mpsc::UnboundedSender<Write>);

impl GroupCommit {
    /// `statement` takes a JSON array of writes, and returns one with an answer or a null for each.
    pub fn start(pool: &PgPool, statement: &'static str) -> Self {
        let (sender, queue) = mpsc::unbounded_channel();
        tokio::spawn(commit_all(pool.clone(), statement, queue));
        Self(sender)
    }

    /// Returns the write's answer once it is committed. `None` tells the caller to make the write by itself, which also
    /// gives it the error if there is one. The write may have been stored by then, so it must be safe to repeat.
    pub async fn submit<T: DeserializeOwned>(&self, write: &Value) -> Option<T> {
        let text = Some(write.to_string()).filter(|text| text.len() <= MAX_WRITE_BYTES)?;
        let (sender, answer) = oneshot::channel();
        self.0.send((text, sender)).ok()?;
        serde_json::from_value(timeout(PATIENCE, answer).await.ok()?.ok()?).ok()
    }
}

async fn commit_all(pool: PgPool, statement: &'static str, mut queue: mpsc::UnboundedReceiver<Write>) {
    let mut writes = Vec::new();
    while queue.recv_many(&mut writes, MAX_WRITES).await > 0 {
        let (texts, senders): (Vec<_>, Vec<_>) =
            writes.drain(..).filter(|(_, sender)| !sender.is_closed()).unzip();
        let query = query_scalar::<_, Json<Vec<Value>>>(statement).bind(format!("[{}]", texts.join(",")));
        // Dropping the senders after a failure tells each caller.
        match timeout(PATIENCE, query.fetch_one(&pool)).await {
            Ok(Ok(Json(answers))) => {
                for (sender, answer) in senders.into_iter().zip(answers) {
                    sender.send(answer).ok();
                }
            }
            Ok(Err(error)) => tracing::warn!("a shared commit failed, so its writes go one by one: {error}"),
            Err(_) => tracing::warn!("a shared commit is slow, so its writes go one by one"),
        }
    }
}
