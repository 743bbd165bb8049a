//! What lets a session go on in another sandbox: its conversation, and the commits that could not be pushed.
//!
//! The format is one line of JSON, then the gzipped transcript, then a git bundle. Every later version of
//! the companion must read it.

use std::io::{self, Read, Write};

use anyhow::Context;
use flate2::Compression;
use hangar_domain::companion::MAX_CHECKPOINT_BYTES;
use hangar_domain::ids::DispatchId;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
/// For the transcript and the bundle together. The rest is for the first line.
pub const ROOM: usize = MAX_CHECKPOINT_BYTES - 4096;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    project: Option<String>,
    transcript_bytes: usize,
    unsaved: Option<DispatchId>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Checkpoint {
    pub transcript: Option<Transcript>,
    /// With the turn that made them.
    pub bundle: Option<(DispatchId, Vec<u8>)>,
}

#[derive(Debug, PartialEq)]
pub struct Transcript {
    /// The CLI's name for the working folder.
    pub project: String,
    pub gzipped: Vec<u8>,
}

impl Transcript {
    pub fn compress(project: String, lines: impl Read) -> anyhow::Result<Self> {
        let gzipped = read_within(flate2::read::GzEncoder::new(lines, Compression::fast()), ROOM)?;
        Ok(Self { project, gzipped })
    }

    pub fn expand(&self, mut file: impl Write) -> io::Result<()> {
        io::copy(&mut flate2::read::GzDecoder::new(&*self.gzipped), &mut file).map(drop)
    }
}

pub fn read_within(source: impl Read, room: usize) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(room as u64 + 1).read_to_end(&mut bytes)?;
    anyhow::ensure!(
        bytes.len() <= room,
        "it is past a checkpoint's limit of {} MiB",
        MAX_CHECKPOINT_BYTES >> 20
    );
    Ok(bytes)
}

impl Checkpoint {
    pub fn encode(self) -> Vec<u8> {
        let (project, transcript) =
            self.transcript.map(|transcript| (transcript.project, transcript.gzipped)).unzip();
        let (unsaved, bundle) = self.bundle.unzip();
        let transcript = transcript.unwrap_or_default();
        let header = serde_json::json!(Header {
            version: VERSION,
            project,
            transcript_bytes: transcript.len(),
            unsaved
        });
        [format!("{header}\n").into_bytes(), transcript, bundle.unwrap_or_default()].concat()
    }

    pub fn decode(bytes: &[u8]) -> anyhow::Result<Self> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
        let header: Header = serde_json::from_slice(parts.next().unwrap_or_default())?;
        anyhow::ensure!(header.version == VERSION, "a newer version of Hangar wrote it");
        let rest = parts.next().and_then(|rest| rest.split_at_checked(header.transcript_bytes));
        let (gzipped, bundle) = rest.context("it is cut short")?;
        Ok(Self {
            transcript: header.project.map(|project| Transcript { project, gzipped: gzipped.into() }),
            bundle: header.unsaved.map(|dispatch| (dispatch, bundle.into())),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &[u8] = b"{\"project\":\"-workspace-app\",\"transcript_bytes\":23,\
        \"unsaved\":\"00000000-0000-4000-8000-000000000001\",\"version\":1}\n\
        \x1f\x8b\x08\0\0\0\0\0\0\x03\xab\xae\xe5\x02\0\x06\xb0\xa1\xdd\x03\0\0\0bundle\nbytes";

    #[test]
    fn version_1_opens_whole_and_survives_a_round_trip() {
        let checkpoint = Checkpoint::decode(VERSION_1).unwrap();
        let mut lines = Vec::new();
        checkpoint.transcript.as_ref().unwrap().expand(&mut lines).unwrap();
        assert_eq!((&*lines, &*checkpoint.bundle.as_ref().unwrap().1), (&b"{}\n"[..], &b"bundle\nbytes"[..]));
        assert_eq!(Checkpoint::decode(&checkpoint.encode()).unwrap(), Checkpoint::decode(VERSION_1).unwrap());
    }

    #[test]
    fn what_cannot_be_read_or_kept_says_why() {
        let error = |bytes: &[u8]| Checkpoint::decode(bytes).unwrap_err().to_string();
        assert_eq!(error(b"{\"version\":2,\"transcript_bytes\":0}\n"), "a newer version of Hangar wrote it");
        assert_eq!(error(&VERSION_1[..VERSION_1.len() - 20]), "it is cut short");
        assert!(read_within(&[0; 4][..], 4).is_ok());
        assert!(read_within(&[0; 5][..], 4).unwrap_err().to_string().ends_with("limit of 32 MiB"));
    }
}
