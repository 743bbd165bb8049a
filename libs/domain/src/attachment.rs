//! Files that people attach to messages, and files that the agent hands back.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::brief::clean_line;
use crate::ids::AttachmentId;
use crate::outcome::Cause;
use crate::reason::Reason;

pub const MAX_ATTACHMENT_BYTES: usize = 25 * 1024 * 1024;
pub const MAX_ATTACHMENTS: usize = 10;
const MAX_NAME_CHARACTERS: usize = 255;
/// The media type of every file that is not a raster image. Browsers download it, and never run it.
pub const BINARY: &str = "application/octet-stream";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Attachment {
    pub id: AttachmentId,
    pub name: String,
    /// The size in bytes.
    pub size: u64,
    /// `image/png`, `image/jpeg`, `image/gif` or `image/webp` if the file starts like one. Otherwise
    /// `application/octet-stream`.
    pub media_type: String,
}

impl Attachment {
    pub fn is_image(&self) -> bool {
        self.media_type != BINARY
    }
}

/// An attachment as a companion gets it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentFile {
    #[serde(flatten)]
    pub attachment: Attachment,
    /// The file's name in the agent's attachments folder, which the brief uses.
    pub path: String,
    /// False for a file of an earlier request, which a new sandbox needs again.
    pub is_new: bool,
}

/// Judges by the file's first bytes, because its name and its sender's header can claim anything.
pub fn media_type(start: &[u8]) -> &'static str {
    match start {
        [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => "image/png",
        [0xff, 0xd8, 0xff, ..] => "image/jpeg",
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => "image/gif",
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "image/webp",
        _ => BINARY,
    }
}

/// Returns the last part of a path, as one line without invisible characters.
pub fn file_name(typed: &str) -> Result<String, Cause> {
    let name = clean_line(typed).rsplit(['/', '\\']).next().unwrap_or_default().to_owned();
    if name.trim_matches('.').is_empty() || name.chars().count() > MAX_NAME_CHARACTERS {
        return Err(Cause::new(
            Reason::InvalidAttachment,
            "name must be a file name of up to 255 characters",
        ));
    }
    Ok(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_one_visible_line_without_folders() {
        assert_eq!(file_name("C:\\Users\\me/../写真\n1\u{202e}.png").unwrap(), "写真 1.png");
        for name in ["", "..", "folder/", &"x".repeat(256)] {
            assert_eq!(file_name(name).unwrap_err().reason(), Reason::InvalidAttachment);
        }
    }

    #[test]
    fn only_raster_formats_are_images() {
        assert_eq!(media_type(b"GIF89a.."), "image/gif");
        assert_eq!(media_type(b"RIFF....WEBPVP8"), "image/webp");
        assert_eq!(media_type(b"<svg xmlns='http://www.w3.org/2000/svg'/>"), BINARY);
    }
}
