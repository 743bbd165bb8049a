//! The commands that open a pull request, cancel work and close a session.

use anyhow::Result;
use hangar_client::Client;
use hangar_domain::pull_request::PullRequestChoice;

use crate::exit::Failure;
use crate::target::{Named, Target};
use crate::terminal::{self, Output, PLAIN};

/// A session rarely has more turns than this that have not ended.
const RECENT_TURNS: usize = 50;

#[derive(clap::Args)]
pub struct Pr {
    #[command(flatten)]
    session: Named,
    /// The default is the agent's
    #[arg(long, short)]
    title: Option<String>,
    /// The default is the agent's
    #[arg(long, short)]
    body: Option<String>,
    /// Open it ready for review, and not as a draft
    #[arg(long)]
    ready: bool,
}

pub async fn pull_request(
    client: &Client,
    Pr { session, title, body, ready }: Pr,
    output: Output,
) -> Result<()> {
    let target = session.find(client).await?;
    let (url, json) = match &target {
        Target::Dispatch(job) if job.session_id.is_none() => {
            if title.is_some() || body.is_some() || ready {
                return Err(Failure::Usage(
                    "a job opens its own pull request; change that on the forge".into(),
                )
                .into());
            }
            let none =
                || Failure::Refused("this job has no pull request; hangar view says how it stands".into());
            (Some(job.pull_request.clone().ok_or_else(none)?), job.json.clone())
        }
        _ => {
            let choice = PullRequestChoice { title, body, draft: ready.then_some(false) };
            let session = client.open_pull_request(target.session_id(), &choice).await?;
            (session.pull_request.clone(), session.json)
        }
    };
    output.object(&json);
    let url = url.ok_or_else(|| {
        anyhow::anyhow!("the forge has not answered yet; Hangar keeps trying, and tells the room")
    })?;
    output.line(PLAIN, &url);
    Ok(())
}

pub async fn cancel(client: &Client, target: Target, output: Output) -> Result<()> {
    let candidates = match target {
        Target::Dispatch(dispatch) => vec![*dispatch],
        Target::Session(session) => client.turns(session.id, RECENT_TURNS).await?,
    };
    let unfinished = candidates.iter().rev().filter(|dispatch| !dispatch.phase.is_final());
    let current = unfinished.min_by_key(|dispatch| dispatch.started_at.is_none());
    let cancelled = client
        .cancel(current.ok_or(Failure::Refused("nothing is running or waiting there".into()))?.id)
        .await?;
    terminal::note(
        PLAIN,
        if cancelled.phase.is_final() { "Cancelled." } else { "It is stopping, and first saves its work." },
    );
    output.object(&cancelled.json);
    Ok(())
}

pub async fn close(client: &Client, target: Target, output: Output) -> Result<()> {
    let id = target.into_session()?.id;
    client.close_session(id).await?;
    let session = client.session(id).await?;
    terminal::note(
        PLAIN,
        if session.closed_at.is_some() { "Closed." } else { "It is closing, and first saves its work." },
    );
    output.object(&session.json);
    Ok(())
}
