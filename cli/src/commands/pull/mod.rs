//! `hangar pull`, which moves a session to this machine. All that it brings was written by an agent with no permission
//! prompts, so nothing in it may run here unasked.

mod branch;
mod transcript;

use anyhow::Result;
use hangar_client::Client;
use hangar_domain::reason::Reason;

use crate::clone::{self, git};
use crate::exit::Failure;
use crate::target::Named;
use crate::terminal::{self, BOLD, Output, PLAIN};

#[derive(clap::Args)]
pub struct Pull {
    #[command(flatten)]
    session: Named,
    /// Go on without asking if the branch changes .claude/, .codex/ or .mcp.json
    #[arg(long, short)]
    yes: bool,
}

pub async fn pull(client: &Client, Pull { session, yes }: Pull, output: Output) -> Result<()> {
    let session = session.find(client).await?.into_session()?;
    if session.person.as_deref() != Some(client.me().await?.email.as_str()) {
        return Err(Failure::Refused(
            "only the person whose session it is may pull it; fetch its branch with git".into(),
        )
        .into());
    }
    let repository =
        clone::repositories_of_origin(client).await?.into_iter().find(|here| here.name == session.repository);
    let repository =
        repository.ok_or_else(|| Failure::Usage(format!("run this in a clone of {}", session.repository)))?;

    let tip = branch::fetch(&session.branch, &repository.default_branch)?;
    if let Some(tip) = &tip {
        let settings = branch::changed_settings(tip, &repository.default_branch)?;
        if !settings.is_empty() {
            terminal::note(
                BOLD,
                "This branch may change an agent's settings, which can run commands on your machine:",
            );
            settings.iter().for_each(|path| terminal::note(PLAIN, &format!("  {}", path.escape_debug())));
            if !yes && !terminal::confirm("Check it out anyway?") {
                return Err(Failure::Refused(
                    "nothing was checked out; read those changes with hangar diff, and then pass --yes"
                        .into(),
                )
                .into());
            }
        }
    }
    let conversation = match client.conversation(session.id).await {
        Err(error) if error.reason() == Some(Reason::NoConversation) && tip.is_some() => Err(error),
        other => Ok(other?),
    };
    match &tip {
        Some(tip) => branch::check_out(&session.branch, tip)?,
        None => terminal::note(
            PLAIN,
            &format!("{} is not on the forge, so your checkout stays as it is.", session.branch),
        ),
    }
    if session.unpushed.is_some() || session.phase == "Working" {
        terminal::note(
            BOLD,
            "The session is still working, or has work that it could not push. That work is not here.",
        );
    }
    match conversation {
        Err(absent) => terminal::note(PLAIN, &absent.to_string()),
        Ok(gzipped) => {
            let id = transcript::install(&gzipped, &git(&["rev-parse", "--show-toplevel"])?)?;
            terminal::note(
                PLAIN,
                "The session stays open in Hangar. To go on here, run this at the top of the clone:",
            );
            let command = format!("claude --resume {id}");
            if output.json { terminal::note(BOLD, &command) } else { output.line(BOLD, &command) }
        }
    }
    output.object(&session.json);
    Ok(())
}
