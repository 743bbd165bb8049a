//! The calls with which a companion serves previews.

use std::collections::BTreeSet;

use hangar_domain::outcome::Cause;
use hangar_domain::preview::Call;
use reqwest::Response;
use reqwest::header::{CONNECTION, UPGRADE};

use super::Api;

impl Api {
    pub async fn list_ports(&self, ports: &BTreeSet<u16>) -> Result<(), Cause> {
        self.call("previews/ports", ports).await
    }

    pub async fn take_calls(&self) -> Result<Vec<Call>, Cause> {
        self.call("previews/calls", &()).await
    }

    /// Answers the replica that called. If the port `is_open`, the response can be upgraded to the connection.
    pub async fn answer_call(
        &self,
        Call { id, replica, .. }: Call,
        is_open: bool,
    ) -> reqwest::Result<Response> {
        let mut request = self.http.post(format!("http://{replica}/companion/v1/previews/calls/{id}"));
        if is_open {
            request = request.header(CONNECTION, "upgrade").header(UPGRADE, "hangar-preview");
        }
        request.bearer_auth(self.token.expose()).send().await
    }
}
