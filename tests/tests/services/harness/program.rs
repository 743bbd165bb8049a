//! Runs one of Hangar's services as a child process, on a loopback address of its own.

use std::net::Ipv4Addr;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU32, Ordering};

use hangar_tests::eventually;
use tempfile::NamedTempFile;

/// A running service. Dropping it kills the process and, if the test is failing, prints the end of its log.
pub struct Program {
    pub address: Ipv4Addr,
    child: Child,
    log: NamedTempFile,
}

/// A loopback address that no other test uses, so that every process can listen on the usual ports.
pub fn fresh_address() -> Ipv4Addr {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    Ipv4Addr::from(0x7f01_0000 + NEXT.fetch_add(1, Ordering::Relaxed))
}

/// The folder in which cargo has put the workspace's programs.
pub fn programs_folder() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_scripted-model")).parent().unwrap()
}

impl Program {
    /// Starts the binary called `name` without waiting for it to be ready.
    pub fn spawn(name: &str, env: &[(&str, String)]) -> Self {
        let (address, log) = (fresh_address(), NamedTempFile::new().unwrap());
        let ports = [("", 8080), ("COMPANION_", 8081), ("CANARY_", 8082), ("OPS_", 9090)];
        let mut command = Command::new(programs_folder().join(name));
        command
            .env_clear()
            .envs(ports.map(|(kind, port)| (format!("HANGAR_{kind}LISTEN"), format!("{address}:{port}"))));
        command
            .envs(env.iter().cloned())
            .stdout(log.as_file().try_clone().unwrap())
            .stderr(log.as_file().try_clone().unwrap());
        Self { address, child: command.spawn().unwrap(), log }
    }

    /// Starts the binary called `name`, and waits until it is ready.
    pub async fn start(name: &str, env: &[(&str, String)]) -> Self {
        let program = Self::spawn(name, env);
        program.logs(r#""message":"ready""#).await;
        program
    }

    pub fn url(&self, port: u16) -> String {
        format!("http://{}:{port}", self.address)
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }

    /// Waits until the log contains `text`.
    pub async fn logs(&self, text: &str) {
        eventually(async || {
            if self.log().contains(text) { Ok(()) } else { Err(format!("no {text} in: {}", self.log())) }
        })
        .await;
    }

    pub fn peak_memory_mib(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap()
            / 1024
    }

    /// Sends SIGTERM, which starts a graceful shutdown.
    pub fn ask_to_stop(&self) {
        assert!(
            Command::new("bash")
                .args(["-c", &format!("kill -TERM {}", self.child.id())])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Whether the process exited successfully, or `None` if it is still running.
    pub fn has_ended_well(&mut self) -> Option<bool> {
        self.child.try_wait().unwrap().map(|status| status.success())
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("{}", hangar_domain::text::tail(&self.log(), 2000));
        }
    }
}
