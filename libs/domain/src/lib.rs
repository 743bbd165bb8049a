//! Hangar's pure types and rules. Nothing here knows of Kubernetes, Postgres or HTTP.

pub mod ability;
pub mod agent;
pub mod api;
pub mod attachment;
pub mod branch;
pub mod brief;
pub mod cache;
pub mod checkup;
mod clean;
pub mod command;
pub mod commit;
pub mod companion;
pub mod credential;
pub mod diff;
pub mod email;
mod fences;
pub mod forge;
pub mod hosts;
pub mod ids;
pub mod inbox;
mod joiners;
pub mod markdown;
pub mod mask;
pub mod mentions;
pub mod options;
pub mod outcome;
pub mod patterns;
pub mod preview;
pub mod project_file;
pub mod protected_paths;
pub mod pull_request;
pub mod reason;
mod remarks;
pub mod repository;
pub mod revision;
pub mod schedule;
pub mod scrub;
pub mod secrets;
pub mod self_service;
mod shorten;
pub mod skippable;
pub mod slack;
pub mod spending;
pub mod text;
pub mod token;
pub mod upstream;

/// Implements `as_str`, `Display` and, for serde, `TryFrom<String>` on a string type that `FromStr` validates.
macro_rules! text_type {
    ($name:ident) => {
        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&self.0)
            }
        }

        impl TryFrom<String> for $name {
            type Error = <$name as std::str::FromStr>::Err;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }
    };
}
pub(crate) use text_type;
