//! A client of Hangar's web API. It repeats every request that is safe to repeat, so a lost connection only delays it.

mod error;
mod events;
mod routes;
mod schedules;
mod transport;

use std::ops::Deref;

pub use error::Error;
pub use events::{Event, Events};
pub use routes::{NewSession, Request};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
pub use transport::Client;

pub type Result<T> = std::result::Result<T, Error>;

/// One of the API's objects, together with its JSON, which may have fields that are newer than this build.
#[derive(Debug)]
pub struct Object<T> {
    value: T,
    pub json: Value,
}

impl<T> Deref for Object<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        let json = Value::deserialize(deserializer)?;
        Ok(Self { value: T::deserialize(&json).map_err(serde::de::Error::custom)?, json })
    }
}
