//! A checkpoint lets a session resume in another sandbox. It holds the conversation, and any work that is not on the
//! forge.
//!
//! The format is one line of JSON, then the gzipped transcript, then a git bundle. Every later version of
//! the companion must read it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::Context;
use flate2::Compression;
use hangar_domain::agent::AgentKind;
use hangar_domain::companion::MAX_CHECKPOINT_BYTES;
use hangar_domain::ids::DispatchId;
use serde::{Deserialize, Serialize};

/// The first release would take any transcript of version 1 for Claude Code's, so a checkpoint with another agent's has
/// this version. The two formats do not differ otherwise.
const VERSION_WITH_ANY_AGENT: u32 = 2;
/// The size limit for the transcript and the bundle together. The remaining 4 KiB are for the header line.
pub const MAX_PAYLOAD_BYTES: usize = MAX_CHECKPOINT_BYTES - 4096;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    /// Whose transcript it is.
    #[serde(default)]
    agent: AgentKind,
    project: Option<String>,
    transcript_bytes: usize,
    /// The turn that made the commits in the bundle. `None` if there is no bundle.
    unsaved: Option<DispatchId>,
    #[serde(flatten)]
    position: Position,
}

/// Where the session's branch was. The first release recorded neither commit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// The branch's tip in the checkout.
    pub tip: Option<String>,
    /// The last commit at which both the checkout's branch and the forge's were.
    pub synced: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Work {
    pub bundle: Vec<u8>,
    pub position: Position,
}

#[derive(Debug, Default, PartialEq)]
pub struct Checkpoint {
    pub transcript: Option<Transcript>,
    /// The unpushed work, and the turn that made it.
    pub work: Option<(DispatchId, Work)>,
}

#[derive(Debug, PartialEq)]
pub struct Transcript {
    pub agent: AgentKind,
    /// For Claude Code, the name of the folder under its `projects` that holds the transcript, which it derives from the
    /// working directory. For Codex, the name of the transcript's file.
    pub project: String,
    pub gzipped: Vec<u8>,
}

impl Transcript {
    pub fn compress(agent: AgentKind, project: String, lines: impl Read) -> anyhow::Result<Self> {
        let gzipped =
            read_limited(flate2::read::GzEncoder::new(lines, Compression::fast()), MAX_PAYLOAD_BYTES)?;
        Ok(Self { agent, project, gzipped })
    }

    /// Returns `project` as one part of a path, if the transcript is this agent's.
    pub fn name_for(&self, agent: AgentKind) -> anyhow::Result<&Path> {
        anyhow::ensure!(self.agent == agent, "its conversation is with {}", self.agent.product());
        let name = Path::new(&self.project);
        anyhow::ensure!(name.file_name() == Some(name.as_os_str()), "it names no place for its conversation");
        Ok(name)
    }

    pub fn restore_as(&self, path: &Path) -> anyhow::Result<()> {
        std::fs::create_dir_all(path.parent().unwrap_or(path))?;
        let mut file = File::create_new(path)?;
        self.expand(&mut file)?;
        // A copy that was taken during a turn may end in half a line, to which the CLI must not append.
        Ok(file.write_all(b"\n")?)
    }

    fn expand(&self, mut file: impl Write) -> io::Result<()> {
        io::copy(&mut flate2::read::GzDecoder::new(&*self.gzipped), &mut file).map(drop)
    }
}

/// Reads all of `source`, or fails if it is longer than `max_bytes`.
fn read_limited(source: impl Read, max_bytes: usize) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
    anyhow::ensure!(
        bytes.len() <= max_bytes,
        "it is past a checkpoint's limit of {} MiB",
        MAX_CHECKPOINT_BYTES >> 20
    );
    Ok(bytes)
}

impl Checkpoint {
    pub fn encode(self) -> Vec<u8> {
        let agent = self.transcript.as_ref().map(|transcript| transcript.agent).unwrap_or_default();
        let (project, transcript) =
            self.transcript.map(|transcript| (transcript.project, transcript.gzipped)).unzip();
        let (unsaved, work) = self.work.unzip();
        let (bundle, position) = work.map(|work| (work.bundle, work.position)).unwrap_or_default();
        let transcript = transcript.unwrap_or_default();
        let header = serde_json::json!(Header {
            version: if agent == AgentKind::ClaudeCode { 1 } else { VERSION_WITH_ANY_AGENT },
            agent,
            project,
            transcript_bytes: transcript.len(),
            unsaved,
            position
        });
        [format!("{header}\n").into_bytes(), transcript, bundle].concat()
    }

    pub fn decode(bytes: &[u8]) -> anyhow::Result<Self> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
        let header: Header = serde_json::from_slice(parts.next().unwrap_or_default())?;
        anyhow::ensure!(header.version <= VERSION_WITH_ANY_AGENT, "a newer version of Hangar wrote it");
        let rest = parts.next().and_then(|rest| rest.split_at_checked(header.transcript_bytes));
        let (gzipped, bundle) = rest.context("it is cut short")?;
        Ok(Self {
            transcript: header.project.map(|project| Transcript {
                agent: header.agent,
                project,
                gzipped: gzipped.into(),
            }),
            work: header
                .unsaved
                .map(|dispatch| (dispatch, Work { bundle: bundle.into(), position: header.position })),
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
        assert_eq!(
            (&*lines, &*checkpoint.work.as_ref().unwrap().1.bundle),
            (&b"{}\n"[..], &b"bundle\nbytes"[..])
        );
        assert_eq!(Checkpoint::decode(&checkpoint.encode()).unwrap(), Checkpoint::decode(VERSION_1).unwrap());
    }

    #[test]
    fn a_checkpoint_names_its_agent_and_no_other_takes_its_conversation() {
        let released = Checkpoint::decode(VERSION_1).unwrap().transcript.unwrap();
        assert!(released.name_for(AgentKind::ClaudeCode).is_ok());
        assert_eq!(
            released.name_for(AgentKind::Codex).unwrap_err().to_string(),
            "its conversation is with Claude Code"
        );
        let encoded =
            Checkpoint { transcript: Some(Transcript { agent: AgentKind::Codex, ..released }), work: None }
                .encode();
        assert!(String::from_utf8_lossy(&encoded).contains("\"version\":2"));
        assert_eq!(Checkpoint::decode(&encoded).unwrap().transcript.unwrap().agent, AgentKind::Codex);
    }

    #[test]
    fn what_cannot_be_read_or_kept_says_why() {
        let error = |bytes: &[u8]| Checkpoint::decode(bytes).unwrap_err().to_string();
        assert_eq!(error(b"{\"version\":3,\"transcript_bytes\":0}\n"), "a newer version of Hangar wrote it");
        assert_eq!(error(&VERSION_1[..VERSION_1.len() - 20]), "it is cut short");
        assert!(read_limited(&[0; 4][..], 4).is_ok());
        assert!(read_limited(&[0; 5][..], 4).unwrap_err().to_string().ends_with("limit of 32 MiB"));
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_length_in_the_header_is_never_trusted(
            length in prop_oneof![0..40_u64, any::<u64>()],
            rest in prop::collection::vec(any::<u8>(), 0..40),
        ) {
            let header = serde_json::json!({"version": 2, "agent": "Codex", "project": "a", "transcript_bytes": length});
            let decoded = Checkpoint::decode(&[format!("{header}\n").as_bytes(), &rest].concat());
            let transcript = decoded.ok().and_then(|checkpoint| checkpoint.transcript).map(|found| found.gzipped.to_vec());
            prop_assert_eq!(transcript.as_deref(), rest.get(..length as usize));
        }
    }
}
