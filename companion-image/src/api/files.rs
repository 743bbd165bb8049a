//! Downloads attachments, and uploads the files that the agent hands back.

use std::time::Duration;

use bytes::Bytes;
use hangar_domain::ids::{AttachmentId, DispatchId};
use hangar_domain::outcome::Cause;

use super::Api;

/// A person's own machine may have a slow connection.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(300);

impl Api {
    pub async fn download(&self, attachment: AttachmentId) -> Result<Bytes, Cause> {
        self.send(|| self.post(&format!("attachments/{attachment}")).timeout(TRANSFER_TIMEOUT)).await
    }

    pub async fn upload(&self, dispatch: DispatchId, name: &str, content: Bytes) -> Result<(), Cause> {
        let (path, id) = (format!("dispatches/{dispatch}/files"), AttachmentId::random().to_string());
        let query = [("id", &*id), ("name", name)];
        self.send(|| self.post(&path).query(&query).timeout(TRANSFER_TIMEOUT).body(content.clone()))
            .await
            .map(drop)
    }
}
