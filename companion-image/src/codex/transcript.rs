//! Finds, exports and imports the file in which Codex keeps a thread, which it calls a rollout.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;

use anyhow::Context;
use hangar_domain::agent::AgentKind;
use walkdir::WalkDir;

use crate::agent::Conversation;
use crate::checkpoint::Transcript;
use crate::files::folder_beside;
use crate::process::{ProcessEnv, open_regular_file};

/// A thread's id is a UUID, with which the name of its file ends.
const ID_BYTES: usize = 36;
const EXTENSION: &str = ".jsonl";

pub struct Rollout {
    /// The folder under which Codex keeps all its threads.
    sessions: PathBuf,
    /// Codex chooses a thread's id, so this file says which one is the session's.
    id_file: PathBuf,
}

impl Rollout {
    pub fn new(process_env: &ProcessEnv) -> Self {
        let variable = |name: &str| process_env.env.get(OsStr::new(name)).map(PathBuf::from);
        let home =
            variable("CODEX_HOME").unwrap_or_else(|| variable("HOME").unwrap_or_default().join(".codex"));
        Self {
            sessions: home.join("sessions"),
            id_file: folder_beside(&process_env.folder).join("codex-thread"),
        }
    }

    pub fn remember(&self, thread: &str) -> std::io::Result<()> {
        // The file is always created anew, so that the write cannot follow a symlink.
        std::fs::remove_file(&self.id_file).ok();
        File::create_new(&self.id_file)?.write_all(thread.as_bytes())
    }

    /// Returns the id of the thread to resume. Codex writes no file until a thread has its first turn.
    pub fn thread(&self) -> Option<String> {
        self.find().map(|(id, _)| id)
    }

    pub fn contains(&self, text: &str) -> bool {
        let quoted = serde_json::Value::from(text).to_string();
        let file = self.find().and_then(|(_, path)| open_regular_file(&path).ok());
        file.is_some_and(|file| {
            BufReader::new(file).lines().map_while(Result::ok).any(|line| line.contains(&quoted))
        })
    }

    fn find(&self) -> Option<(String, PathBuf)> {
        let mut id = [0; ID_BYTES];
        open_regular_file(&self.id_file).ok()?.read_exact(&mut id).ok()?;
        let id = String::from_utf8(id.into()).ok()?;
        let ending = format!("{id}{EXTENSION}");
        let mut files = WalkDir::new(&self.sessions).into_iter().flatten();
        let file = files.find(|file| file.file_name().to_string_lossy().ends_with(&ending))?;
        // A Codex that was killed just after it began the file leaves no whole first line, and cannot resume from that.
        let first_line = BufReader::new(open_regular_file(file.path()).ok()?).lines().next()?.ok()?;
        serde_json::from_str::<serde::de::IgnoredAny>(&first_line).is_ok().then(|| (id, file.into_path()))
    }
}

impl Conversation for Rollout {
    fn export(&self) -> anyhow::Result<Option<Transcript>> {
        let Some((_, path)) = self.find() else { return Ok(None) };
        let name = path.file_name().unwrap_or_default().to_string_lossy().into();
        Transcript::compress(AgentKind::Codex, name, open_regular_file(&path)?).map(Some)
    }

    fn import(&self, transcript: &Transcript) -> anyhow::Result<()> {
        let path = self.sessions.join("restored").join(transcript.name_for(AgentKind::Codex)?);
        let stem = transcript.project.strip_suffix(EXTENSION).unwrap_or_default();
        let id = stem
            .len()
            .checked_sub(ID_BYTES)
            .and_then(|start| stem.get(start..))
            .context("it names no thread")?;
        transcript.restore_as(&path)?;
        Ok(self.remember(id)?)
    }
}
