//! What the database needs to know of a message's text in order to edit or remove its copies.

use serde::Serialize;

use crate::brief::title;
use crate::command::Invocation;
use crate::remarks;

/// What a follow-up's brief names as the author of the request that led to its pull request.
pub const PURPOSE_AUTHOR: &str = "the request that led to this pull request";

/// A message's text, and the other forms in which Hangar stores it.
#[derive(Serialize)]
pub struct Forms {
    body: String,
    /// The name of a job that the text asks for.
    title: String,
    /// How a brief quotes the text as background: to its own author, and to anyone else.
    remarks: [String; 2],
    /// How the brief of a follow-up quotes the text, if it is the request of the job that made the pull request.
    purpose: String,
    is_command: bool,
}

impl Forms {
    pub fn of(author: &str, body: &str) -> Self {
        let [_, purpose] = remarks::forms(PURPOSE_AUTHOR, body);
        Self {
            body: body.to_owned(),
            title: title(body),
            remarks: remarks::forms(author, body),
            purpose,
            is_command: Invocation::parse(body).is_some(),
        }
    }
}
