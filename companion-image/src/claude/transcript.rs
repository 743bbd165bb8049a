//! Finds, exports and imports the transcript file in which the CLI keeps a conversation.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use hangar_domain::agent::AgentKind;
use hangar_domain::ids::SessionId;

use crate::agent::Conversation;
use crate::agent::rewind::RewindPoint;
use crate::checkpoint::Transcript;
use crate::process::{ProcessEnv, open_regular_file};

pub struct TranscriptFile {
    pub id: SessionId,
    /// Where the CLI keeps its own settings and its transcripts.
    pub config_folder: PathBuf,
    projects: PathBuf,
}

impl TranscriptFile {
    pub fn new(id: SessionId, process_env: &ProcessEnv) -> Self {
        let variable = |name: &str| process_env.env.get(OsStr::new(name)).map(PathBuf::from);
        let folder = variable("CLAUDE_CONFIG_DIR")
            .unwrap_or_else(|| variable("HOME").unwrap_or_default().join(".claude"));
        Self { id, projects: folder.join("projects"), config_folder: folder }
    }

    fn path(&self, project: &Path) -> PathBuf {
        self.projects.join(project).join(format!("{}.jsonl", self.id))
    }

    fn project(&self) -> Option<PathBuf> {
        let projects = std::fs::read_dir(&self.projects).into_iter().flatten().flatten();
        projects.map(|entry| PathBuf::from(entry.file_name())).find(|project| self.path(project).exists())
    }

    pub fn rewind_point(&self) -> Option<RewindPoint> {
        RewindPoint::at_end_of(&self.path(&self.project()?)).ok()
    }

    /// Whether there is a transcript to resume. A CLI that was killed just after it started leaves a file with no
    /// message, which it will neither resume nor overwrite, so such a file is deleted here.
    pub fn can_resume(&self) -> bool {
        let Some(path) = self.project().map(|project| self.path(&project)) else { return false };
        let is_message = |line: String| {
            serde_json::from_str(&line).is_ok_and(|entry: serde_json::Value| entry["type"] == "user")
        };
        let has_message = open_regular_file(&path)
            .is_ok_and(|file| BufReader::new(file).lines().map_while(Result::ok).any(is_message));
        if !has_message {
            std::fs::remove_file(path).ok();
        }
        has_message
    }
}

impl Conversation for TranscriptFile {
    fn export(&self) -> anyhow::Result<Option<Transcript>> {
        let Some(project) = self.project() else { return Ok(None) };
        Transcript::compress(
            AgentKind::ClaudeCode,
            project.display().to_string(),
            open_regular_file(&self.path(&project))?,
        )
        .map(Some)
    }

    fn import(&self, transcript: &Transcript) -> anyhow::Result<()> {
        transcript.restore_as(&self.path(transcript.name_for(AgentKind::ClaudeCode)?))
    }
}
