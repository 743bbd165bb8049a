//! Signing in and out, and finding the server and the token for a command.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use etcetera::BaseStrategy;
use hangar_client::Client;
use hangar_domain::reason::Reason;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::exit::Failure;
use crate::terminal::{self, BOLD, FAINT, GOOD, Output, PLAIN};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Login {
    url: Url,
    token: String,
}

fn folder() -> Result<PathBuf> {
    Ok(etcetera::choose_base_strategy()?.config_dir().join("hangar"))
}

impl Login {
    fn path() -> Result<PathBuf> {
        Ok(folder()?.join("login.json"))
    }

    fn load() -> Result<Option<Self>> {
        let path = Self::path()?;
        let parse = || match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => anyhow::Ok(None),
            content => Ok(Some(serde_json::from_slice(&content?)?)),
        };
        parse().with_context(|| {
            format!("cannot read {}; run hangar login with the server's address", path.display())
        })
    }

    /// A temporary file can be read only by its owner, and it keeps that mode when it is moved into place.
    fn store(&self) -> Result<()> {
        std::fs::create_dir_all(folder()?)?;
        let mut file = tempfile::NamedTempFile::new_in(folder()?)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.persist(Self::path()?)?;
        Ok(())
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// Accepts a bare host, and the address of any of the server's pages.
fn parse_address(typed: &str) -> Result<Url> {
    let typed = typed.trim();
    let url = Url::parse(&if typed.contains("://") { typed.to_owned() } else { format!("https://{typed}") });
    let url = url.ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let invalid =
        || Failure::Usage(format!("{typed:?} is not a server's address, such as https://hangar.example.com"));
    Ok(url.ok_or_else(invalid)?.origin().ascii_serialization().parse()?)
}

fn connect(url: &Url, token: &str) -> Result<Client> {
    Ok(Client::new(url.clone(), token, |error| terminal::note(FAINT, &format!("{error}; trying again…")))?)
}

/// The environment takes precedence over the stored login. The stored token goes only to the server that issued it.
pub fn client() -> Result<Client> {
    let url = variable("HANGAR_URL").map(|typed| parse_address(&typed)).transpose()?;
    if let (Some(url), Some(token)) = (&url, variable("HANGAR_TOKEN")) {
        return connect(url, &token);
    }
    let stored = Login::load()?
        .filter(|stored| url.is_none_or(|url| url == stored.url))
        .ok_or(Failure::NotSignedIn)?;
    connect(&stored.url, &variable("HANGAR_TOKEN").unwrap_or(stored.token))
}

pub async fn log_in(address: Option<String>, output: Output) -> Result<()> {
    let url = match address.or_else(|| variable("HANGAR_URL")) {
        Some(typed) => parse_address(&typed)?,
        None => Login::load()?.ok_or(Failure::Usage("name the server: hangar login URL".into()))?.url,
    };
    let started = connect(&url, "")?.start_login().await?;
    let (client, began) = (connect(&url, &started.token)?, Instant::now());
    terminal::progress(PLAIN, &format!("Open {} and type this code: ", client.address("/terminal")));
    terminal::note(BOLD, &started.code);
    let me = loop {
        match client.me().await {
            Err(error) if error.reason() == Some(Reason::NotSignedIn) => {
                tokio::time::sleep(POLL_INTERVAL).await
            }
            answer => break answer?,
        }
        if began.elapsed().as_secs() > started.expires_in_seconds {
            return Err(
                Failure::Refused("the code was not approved in time; run hangar login again".into()).into()
            );
        }
    };
    let replaced = Login::load().ok().flatten();
    Login { url, token: started.token }.store().context("cannot store the token")?;
    if let Some(old) = replaced
        && let Err(error) = connect(&old.url, &old.token)?.revoke_token().await
        && error.reason() != Some(Reason::NotSignedIn)
    {
        terminal::note(PLAIN, &format!("Your earlier token for {} could not be revoked: {error}", old.url));
    }
    terminal::note(GOOD, &format!("Signed in as {}.", me.email));
    if variable("HANGAR_TOKEN").is_some() {
        terminal::note(PLAIN, "HANGAR_TOKEN is set, and is used instead for as long as it is.");
    }
    output.object(&me.json);
    Ok(())
}

pub async fn log_out() -> Result<()> {
    let stored = Login::load()?.ok_or(Failure::NotSignedIn)?;
    match connect(&stored.url, &stored.token)?.revoke_token().await {
        Err(error) if error.reason() != Some(Reason::NotSignedIn) => {
            return Err(error).context("the token is not revoked");
        }
        _ => std::fs::remove_file(Login::path()?)?,
    }
    terminal::note(PLAIN, "Signed out. The token is revoked.");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_as_people_type_it() {
        for typed in [
            "hangar.example.com",
            " HTTPS://Hangar.Example.com/\r\n",
            "https://hangar.example.com/rooms/1?at=2",
        ] {
            assert_eq!(parse_address(typed).unwrap().as_str(), "https://hangar.example.com/");
        }
        assert!(parse_address("ssh://a").unwrap_err().to_string().contains("is not a server's address"));
    }
}
