//! What the server and a companion exchange so that a browser can reach a port of the sandbox.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::ids::CallId;

/// The most ports that a room offers.
pub const MAX_PORTS: usize = 8;

/// A server replica's request for one connection to a port of the sandbox.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Call {
    pub id: CallId,
    pub port: u16,
    /// The companion port of the replica that has the browser's request.
    pub replica: SocketAddr,
}
