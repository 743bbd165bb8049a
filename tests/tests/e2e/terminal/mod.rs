//! Tests the `hangar` command against the stack, in scripts and in a pseudo-terminal.

mod live;
mod pull;
mod scripts;

use hangar_tests::scene::{Scene, caller};
use hangar_tests::setting;
use hangar_tests::terminal::Terminal;
use hangar_tests::web::text;
use serde_json::json;
use tokio::process::Command;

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
        let folder = self.scene.shell.folder();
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
        Terminal::start(script.current_dir(folder))
    }
}
