//! A running command that a test watches and types into, as a person at a terminal would.

use std::process::Stdio;

use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::eventually;

pub struct Terminal {
    child: Child,
    /// Everything that the command has printed, on either stream.
    screen: NamedTempFile,
}

impl Terminal {
    pub fn start(command: &mut Command) -> Self {
        let screen = NamedTempFile::new().unwrap();
        let output = || screen.as_file().try_clone().unwrap();
        command.stdin(Stdio::piped()).stdout(output()).stderr(output());
        Self { child: command.kill_on_drop(true).spawn().unwrap(), screen }
    }

    pub fn process_id(&self) -> u32 {
        self.child.id().unwrap()
    }

    /// Waits until the terminal has shown this text, and returns all that it has shown.
    pub async fn shows(&self, part: &str) -> String {
        eventually(async || {
            let shown = String::from_utf8_lossy(&std::fs::read(&self.screen).unwrap()).into_owned();
            if shown.contains(part) { Ok(shown) } else { Err(format!("{part:?} is not in {shown}")) }
        })
        .await
    }

    pub async fn press(&mut self, keys: &str) {
        self.child.stdin.as_mut().unwrap().write_all(keys.as_bytes()).await.unwrap();
    }

    pub async fn exits(mut self, status: i32) -> String {
        // Waiting would otherwise close the input first, which the command would take for Ctrl-D.
        let _input = self.child.stdin.take();
        let (ended, shown) = (self.child.wait().await.unwrap(), self.shows("").await);
        assert_eq!(ended.code(), Some(status), "{shown}");
        shown
    }
}
