//! Connections to a sandbox's ports. The companion opens each one, to the replica that asked for it, so nothing reaches
//! a pod and no replica needs another.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::body::Body;
use hangar_domain::ids::{CallId, SandboxId};
use hangar_domain::preview::Call;
use hangar_domain::reason::Reason;
use hangar_store::app::AppStore;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::upgrade::OnUpgrade;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::problem::Problem;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// Node closes an idle connection after five seconds, and a request that is sent just then would be lost.
const REUSE_WITHIN: Duration = Duration::from_secs(3);

/// A port of a sandbox.
pub type Destination = (SandboxId, u16);

pub struct Tunnels {
    /// This replica's companion port, as a sandbox reaches it.
    replica: SocketAddr,
    waiting: Mutex<HashMap<CallId, oneshot::Sender<OnUpgrade>>>,
    open: Mutex<Vec<(Destination, Instant, SendRequest<Body>)>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn unanswered(port: u16) -> Problem {
    Problem::new(
        Reason::NoPreview,
        format!("nothing in the sandbox answers on port {port}; ask the agent to start it"),
    )
}

impl Tunnels {
    pub fn new(replica: SocketAddr) -> Self {
        Self { replica, waiting: Mutex::default(), open: Mutex::default() }
    }

    /// Returns an idle connection, or else has the companion open one.
    pub async fn connect(&self, store: &AppStore, to: Destination) -> Result<SendRequest<Body>, Problem> {
        if let Some(idle) = self.take_idle(to) {
            return Ok(idle);
        }
        let (call, (sender, answer)) =
            (Call { id: CallId::random(), port: to.1, replica: self.replica }, oneshot::channel());
        locked(&self.waiting).retain(|_, sender| !sender.is_closed());
        locked(&self.waiting).insert(call.id, sender);
        store.call_sandbox(to.0, call).await?;
        let opening = async { handshake(answer.await.ok()?.await.ok()?).await.ok() };
        let (requests, connection) =
            timeout(ANSWER_TIMEOUT, opening).await.ok().flatten().ok_or_else(|| unanswered(to.1))?;
        tokio::spawn(connection.with_upgrades());
        Ok(requests)
    }

    fn take_idle(&self, to: Destination) -> Option<SendRequest<Body>> {
        let mut open = locked(&self.open);
        open.retain(|(_, used, requests)| used.elapsed() < REUSE_WITHIN && !requests.is_closed());
        let index =
            open.iter().position(|(destination, _, requests)| *destination == to && requests.is_ready())?;
        Some(open.swap_remove(index).2)
    }

    /// Keeps a connection for another request, which it can take once its response has been read.
    pub fn give_back(&self, to: Destination, requests: SendRequest<Body>) {
        locked(&self.open).push((to, Instant::now(), requests));
    }

    /// Takes a companion's answer to a call, which has no connection if nothing listens on the port.
    pub fn answer(&self, call: CallId, connection: Option<OnUpgrade>) {
        if let Some((sender, connection)) = locked(&self.waiting).remove(&call).zip(connection) {
            sender.send(connection).ok();
        }
    }
}
