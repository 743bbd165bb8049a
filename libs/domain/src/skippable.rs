//! Reads events whose kind may be newer than this build.
//!
//! During an upgrade, two releases run side by side and read each other's events. A reader skips a kind that it does
//! not know. A malformed event of a known kind is still an error.

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// An enum to which a later release may add variants.
pub trait Extensible: DeserializeOwned {
    /// True if `json` names a kind, and this build has no variant for it.
    fn is_unknown_kind(json: &Value) -> bool;
}

/// Deserializes as `T`, or as `None` if the value is of an unknown kind.
#[derive(Debug, PartialEq)]
pub struct Skippable<T>(pub Option<T>);

impl<'de, T: Extensible> Deserialize<'de> for Skippable<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Value::deserialize(deserializer)?;
        if T::is_unknown_kind(&json) {
            return Ok(Self(None));
        }
        T::deserialize(json).map(|known| Self(Some(known))).map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::api::RoomEvent;
    use crate::companion::ConsoleEvent;

    #[test]
    fn an_unknown_kind_is_skipped_and_a_malformed_event_is_an_error() {
        let read = |json| from_value::<Skippable<ConsoleEvent>>(json).map_err(|error| error.to_string());
        let delta = ConsoleEvent::TextDelta { text: "hi".into() };
        assert_eq!(read(json!({"kind": "text_delta", "text": "hi", "new": 1})), Ok(Skippable(Some(delta))));
        assert_eq!(read(json!({"kind": "hologram", "depth": 3})), Ok(Skippable(None)));
        assert_eq!(read(json!({"kind": "text"})), Err("missing field `text`".into()));
        assert_eq!(read(json!({"text": "hi"})), Err("missing field `kind`".into()));
    }

    #[test]
    fn a_room_event_is_skipped_if_it_or_its_console_event_is_unknown() {
        let is_read = |json| from_value::<Skippable<RoomEvent>>(json).map(|event| event.0.is_some()).ok();
        assert_eq!(is_read(json!({"setup": {"output": "ok"}})), Some(true));
        assert_eq!(is_read(json!({"poll": {}})), Some(false));
        assert_eq!(is_read(json!({"console": {"event": {"kind": "hologram"}}})), Some(false));
        assert_eq!(is_read(json!({"console": {"event": {"kind": "text"}}})), None);
    }
}
