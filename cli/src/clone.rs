//! The git clone that the program runs in.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use hangar_client::Client;
use hangar_domain::api::Repository;
use url::Url;

use crate::exit::Failure;

/// Runs git, and returns its output. Hooks are off, since a repository can keep them among the files of a branch.
pub fn git(arguments: &[&str]) -> Result<String> {
    let mut command = Command::new("git");
    let output =
        command.args(["-c", "core.hooksPath=/dev/null"]).args(arguments).stdin(Stdio::inherit()).output();
    let output = output.context("cannot run git")?;
    ensure!(
        output.status.success(),
        "git {} failed: {}",
        arguments[0],
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
}

/// Reduces an HTTP or SSH address to its host and path. The port is left out, since it differs between the two.
fn place_of(address: &str) -> Option<String> {
    // In git's short form for SSH, a colon separates the host from the path.
    let address = if address.contains("://") {
        address.to_owned()
    } else {
        format!("ssh://{}", address.replacen(':', "/", 1))
    };
    let url = Url::parse(&address.to_lowercase()).ok()?;
    let path = url.path().trim_matches('/');
    Some(format!("{}/{}", url.host_str()?, path.strip_suffix(".git").unwrap_or(path)))
}

/// Lists the Repositories that this clone's `origin` stands for. The list is empty outside a clone.
pub async fn repositories_of_origin(client: &Client) -> Result<Vec<Repository>> {
    let Some(origin) = git(&["remote", "get-url", "origin"]).ok().and_then(|address| place_of(&address))
    else {
        return Ok(Vec::new());
    };
    let is_origin = |repository: &Repository| {
        place_of(&format!("https://{}", repository.identity)).as_ref() == Some(&origin)
    };
    Ok(client.repositories().await?.into_iter().filter(is_origin).collect())
}

/// Returns the Repository that was named, or else that of this clone.
pub async fn repository(client: &Client, named: Option<String>) -> Result<String> {
    if let Some(name) = named {
        return Ok(name);
    }
    let why = match &repositories_of_origin(client).await?[..] {
        [only] => return Ok(only.name.clone()),
        [] => "this folder is not a clone of a repository that you may use in Hangar".to_owned(),
        several => format!(
            "this clone is that of {}",
            Vec::from_iter(several.iter().map(|one| &*one.name)).join(" and ")
        ),
    };
    Err(Failure::Usage(format!("{why}; name one with --repository")).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_remote_names_the_same_place() {
        for address in [
            "https://git.example.com/acme/app",
            "https://user:secret@Git.Example.com:8443/Acme/App.git/",
            "git@git.example.com:acme/app.git",
            "git.example.com:/acme/app",
            "ssh://git@git.example.com:2222/acme/app.git",
        ] {
            assert_eq!(place_of(address).as_deref(), Some("git.example.com/acme/app"), "{address}");
        }
        assert_eq!(place_of("/home/app"), None);
    }
}
