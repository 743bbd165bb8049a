//! Publishes Kubernetes Events.

use std::sync::{Mutex, PoisonError};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use kube::runtime::events::{Event, Recorder};

/// A recorder keeps its Events for six minutes in order to count repeats, and walks all of them for each new one. So it is
/// replaced after this many, which bounds that cost in a large fleet.
const EVENTS_PER_RECORDER: usize = 500;

pub struct Events {
    client: Client,
    /// The recorder in use, and how many Events it has had.
    current: Mutex<(Recorder, usize)>,
}

fn unused_recorder(client: &Client) -> (Recorder, usize) {
    (Recorder::new(client.clone(), "hangar-operator".into()), 0)
}

impl Events {
    pub fn new(client: Client) -> Self {
        Self { current: Mutex::new(unused_recorder(&client)), client }
    }

    pub async fn publish(&self, event: &Event, about: &ObjectReference) -> kube::Result<()> {
        self.recorder().publish(event, about).await
    }

    fn recorder(&self) -> Recorder {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if current.1 == EVENTS_PER_RECORDER {
            *current = unused_recorder(&self.client);
        }
        current.1 += 1;
        current.0.clone()
    }
}
