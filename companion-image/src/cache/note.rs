//! What `setup` did besides writing files. It is the first entry of the archive with those files.

use serde::{Deserialize, Serialize};

use crate::checkout::{GitSetting, Route};
use crate::process::ProcessEnv;

#[derive(Serialize, Deserialize)]
pub struct Note {
    pub exports: Vec<(String, String)>,
    pub git_settings: Vec<GitSetting>,
}

impl Note {
    pub fn exports_between(before: &ProcessEnv, after: &ProcessEnv) -> Vec<(String, String)> {
        let changed = after.env.iter().filter(|(name, value)| before.env.get(*name) != Some(value));
        changed.map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into())).collect()
    }

    /// Takes out the builder's own way to the gateway, which `setup` may have passed on to a tool as its proxy.
    pub fn for_any_sandbox(self, route: &Route) -> Self {
        placeholders(route).iter().fold(self, |note, (own, placeholder)| note.replace(own, placeholder))
    }

    pub fn for_this_sandbox(self, route: &Route) -> Self {
        placeholders(route).iter().fold(self, |note, (own, placeholder)| note.replace(placeholder, own))
    }

    fn replace(mut self, from: &str, to: &str) -> Self {
        let exports = self.exports.iter_mut().map(|(_, value)| value);
        for value in exports.chain(self.git_settings.iter_mut().flat_map(|setting| &mut setting.values)) {
            *value = value.replace(from, to);
        }
        self
    }
}

fn placeholders(route: &Route) -> [(&str, &'static str); 2] {
    [(route.token.expose(), "{hangar-token}"), (route.gateway.authority(), "{hangar-gateway}")]
}
