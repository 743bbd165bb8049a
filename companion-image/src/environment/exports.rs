//! Runs a script so that the variables which it exports hold for whatever runs after it.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitStatus;

use hangar_domain::project_file::VariableName;
use tempfile::NamedTempFile;

use crate::process::script::execute_with;
use crate::process::{Log, ProcessEnv};

/// Runs the script in `$1`, and writes its environment to the file `$2`. The trap covers a script that ends with `exit`,
/// and the last command covers one that sets a trap of its own.
const WRAPPER: &str = r#"hangar_script=$1 hangar_exports=$2; set --; hangar_save() { command -p env -0 >|"$hangar_exports" || true; }; trap hangar_save EXIT; eval "$hangar_script"; hangar_save"#;
const MAX_BYTES: u64 = 1024 * 1024;
/// These describe the shell that ran the script.
const SHELLS_OWN: [&str; 7] = ["_", "PWD", "OLDPWD", "SHLVL", "SHELLOPTS", "hangar_script", "hangar_exports"];

/// If the script succeeds, adds its exports to `process_env`, apart from the variables that Hangar sets itself.
pub async fn execute(process_env: &mut ProcessEnv, script: &str, log: &Log) -> io::Result<ExitStatus> {
    let file = NamedTempFile::new()?;
    let arguments = [OsStr::new("bash"), script.as_ref(), file.path().as_ref()];
    let status = execute_with(process_env, WRAPPER, &arguments, log).await?;
    let mut listing = Vec::new();
    file.as_file().take(MAX_BYTES).read_to_end(&mut listing)?;
    if status.success() {
        let variables = listing.split(|byte| *byte == 0).filter_map(variable);
        process_env.env.extend(variables.map(|(name, value)| (name.into(), value.into())));
    }
    Ok(status)
}

fn variable(entry: &[u8]) -> Option<(String, &OsStr)> {
    let mut parts = entry.splitn(2, |byte| *byte == b'=');
    let VariableName(name) = String::from_utf8_lossy(parts.next()?).into_owned().try_into().ok()?;
    (!SHELLS_OWN.contains(&&*name)).then_some((name, OsStr::from_bytes(parts.next()?)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::script::output_tail;

    async fn run(script: &str) -> (Option<i32>, String, String) {
        let folder = tempfile::tempdir().unwrap();
        let mut process_env = ProcessEnv { folder: folder.path().into(), env: Default::default() }
            .with([("PATH", "/usr/bin:/bin"), ("HOME", "/home/agent")]);
        let log = Log::create().unwrap();
        let status = execute(&mut process_env, script, &log).await.unwrap();
        let variables =
            process_env.env.iter().map(|(name, value)| format!("{}={}", name.display(), value.display()));
        (status.code(), Vec::from_iter(variables).join(" "), output_tail(&log))
    }

    #[tokio::test]
    async fn exports_hold_however_the_script_ends_but_not_those_that_hangar_sets() {
        let exports = "export PATH=/tools A=$'1\\n2' HOME=/ https_proxy=x ANTHROPIC_BASE_URL=x; B=2; cd /";
        for ending in ["", "exit 0", "trap 'true' EXIT", "set -auC"] {
            let (code, variables, _) = run(&format!("{exports}\n{ending}")).await;
            assert_eq!((code, &*variables), (Some(0), "A=1\n2 HOME=/home/agent PATH=/tools"), "{ending}");
        }
    }

    #[tokio::test]
    async fn a_script_fails_as_it_would_by_itself() {
        for (script, code) in [("false | true; echo on", 1), ("false && true", 1), ("exit 3", 3)] {
            let unchanged = "HOME=/home/agent PATH=/usr/bin:/bin".into();
            assert_eq!(run(&format!("export A=1; {script}")).await, (Some(code), unchanged, String::new()));
        }
        assert!(run("true\nabsent").await.2.contains("line 2: absent: command not found"));
    }

    #[tokio::test]
    async fn auto_names_the_tool_that_the_image_lacks_or_says_that_it_found_nothing() {
        let auto =
            async |before: &str| run(&format!("PATH=/absent; {before}\n{}", include_str!("auto.sh"))).await;
        let (code, _, output) = auto(": >go.sum").await;
        assert!(code == Some(127) && output.starts_with("This project needs go,"), "{output}");
        let (code, _, output) = auto("").await;
        assert!(code == Some(0) && output.contains("nothing was installed"), "{output}");
    }
}
