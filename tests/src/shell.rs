//! Runs shell scripts in a temporary home folder, as a person or an agent would.

use std::path::PathBuf;

use axum_extra::headers::Authorization;
use axum_extra::headers::authorization::Credentials;
use tempfile::TempDir;
use tokio::process::Command;

pub struct Shell {
    home: TempDir,
}

impl Shell {
    /// Creates a shell with a git identity, in which git sends `authorization` as its Authorization header.
    pub fn new(authorization: &str) -> Self {
        let shell = Self { home: TempDir::new().unwrap() };
        let config = format!(
            "[user]\nname = Admin\nemail = admin@example.com\n[init]\ndefaultBranch = main\n\
             [core]\ncompression = 0\n[http]\nextraHeader = Authorization: {authorization}\n"
        );
        std::fs::write(shell.home.path().join(".gitconfig"), config).unwrap();
        std::fs::create_dir(shell.folder()).unwrap();
        shell
    }

    /// Creates a shell in which git signs in to a forge with this password or token.
    pub fn with_password(password: &str) -> Self {
        Self::new(Authorization::basic("hangar", password).0.encode().to_str().unwrap())
    }

    /// The working directory of every script.
    pub fn folder(&self) -> PathBuf {
        self.home.path().join("work")
    }

    /// Runs a bash script. Returns its standard output, or on failure its standard output and standard error.
    ///
    /// The script can call `commit FILE`, which appends a line to that file and commits all changes.
    pub async fn attempt(&self, script: &str) -> Result<String, String> {
        let commit = r#"commit() { echo "$1" >>"$1"; git add --all; git commit -qm "$1"; }"#;
        let mut command = Command::new("bash");
        command
            .args(["-e", "-o", "pipefail", "-c", &format!("{commit}\n{script}")])
            .current_dir(self.folder())
            .env_clear();
        command.env("HOME", self.home.path()).env("GIT_TERMINAL_PROMPT", "0");
        // With a cache in each new home folder, kubectl would download the API's description again for every test.
        command.env("KUBECACHEDIR", format!("{}/kubectl-cache", crate::setting("STACK_STATE")));
        command.envs(["PATH", "KUBECONFIG"].map(|name| (name, crate::setting(name))));
        let output = command.kill_on_drop(true).output().await.unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() {
            Ok(text(&output.stdout))
        } else {
            Err(text(&[output.stdout, output.stderr].concat()))
        }
    }

    /// Runs a script that must succeed, and returns its standard output.
    pub async fn run(&self, script: &str) -> String {
        self.attempt(script).await.unwrap_or_else(|output| panic!("{script}\nfailed:\n{output}"))
    }

    /// Runs a script that must fail, and returns all of its output.
    pub async fn fail(&self, script: &str) -> String {
        self.attempt(script)
            .await
            .map(|output| panic!("{script}\nshould have failed:\n{output}"))
            .unwrap_err()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.folder().join(name), contents).unwrap();
    }
}
