//! Tests the `hangar` command against the stack, in scripts and in a pseudo-terminal.

mod live;
mod pull;
mod scripts;

use std::process::Stdio;

use hangar_tests::scene::{Scene, caller};
use hangar_tests::web::text;
use hangar_tests::{eventually, setting, unique};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

/// One person's use of the command, in a clone of a repository.
struct Laptop<'a> {
    scene: &'a Scene,
    /// The start of each script, which enters the clone and sets the variables.
    preamble: String,
}

impl<'a> Laptop<'a> {
    async fn new(scene: &'a Scene, email: &str, clone: &str) -> Self {
        let token = caller(email).await.create("/api/tokens", json!({"name": scene.label})).await;
        let variables =
            format!("HANGAR_URL={}/ HANGAR_TOKEN={}", setting("HANGAR_URL"), text(&token["token"]));
        Self { scene, preamble: format!("cd {clone}; export {variables}") }
    }

    async fn run(&self, script: &str) -> String {
        self.scene.shell.run(&format!("{}\n{script}", self.preamble)).await
    }

    /// Asserts that a command exits with this status, and returns all that it printed.
    async fn exits(&self, status: u8, command: &str) -> String {
        let output = self.run(&format!("{{ {command}; }} 2>&1 && echo 'exit 0' || echo \"exit $?\"")).await;
        assert!(output.ends_with(&format!("exit {status}")), "{command}:\n{output}");
        output
    }

    /// Starts a command in a pseudo-terminal.
    fn open(&self, command: &str) -> Terminal {
        let (folder, name) = (self.scene.shell.folder(), unique("../screen"));
        let screen = folder.join(name);
        let mut script = Command::new("script");
        script.args([
            "--quiet",
            "--return",
            "--flush",
            "--command",
            &format!("{}; exec {command}", self.preamble),
            "/dev/null",
        ]);
        script
            .env_clear()
            .envs([("PATH", setting("PATH")), ("TERM", "xterm".into())])
            .env("HOME", folder.join(".."));
        script.current_dir(folder).stdin(Stdio::piped()).stdout(std::fs::File::create(&screen).unwrap());
        Terminal { child: script.kill_on_drop(true).spawn().unwrap(), screen }
    }
}

struct Terminal {
    child: Child,
    screen: std::path::PathBuf,
}

impl Terminal {
    /// Waits until the terminal has shown this text, and returns all that it has shown.
    async fn shows(&self, part: &str) -> String {
        eventually(async || {
            let shown = String::from_utf8_lossy(&std::fs::read(&self.screen).unwrap()).into_owned();
            if shown.contains(part) { Ok(shown) } else { Err(format!("{part:?} is not in {shown}")) }
        })
        .await
    }

    async fn press(&mut self, keys: &str) {
        self.child.stdin.as_mut().unwrap().write_all(keys.as_bytes()).await.unwrap();
    }

    async fn exits(mut self, status: i32) -> String {
        // Waiting would otherwise close the input first, which the command would take for Ctrl-D.
        let _input = self.child.stdin.take();
        let (ended, shown) = (self.child.wait().await.unwrap(), self.shows("").await);
        assert_eq!(ended.code(), Some(status), "{shown}");
        shown
    }
}
