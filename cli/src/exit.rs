//! The exit status, which tells a script why a command did not succeed.

use std::process::ExitCode;

use hangar_domain::api::Dispatch;
use hangar_domain::outcome::DispatchPhase;
use hangar_domain::reason::Reason;

use crate::terminal::{self, BAD, PLAIN};

pub const HELP: &str = "Exit status:
  0    Success
  1    The agent's work failed, or was cancelled
  2    The command line is wrong
  3    The request was refused
  4    You are not signed in
  5    Anything else, such as a server that cannot be reached
  130  Ctrl-C; the work goes on";

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Work(String),
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Refused(String),
    #[error("you are not signed in; run hangar login URL, or set HANGAR_URL and HANGAR_TOKEN")]
    NotSignedIn,
    #[error("{0}")]
    Interrupted(String),
}

/// Succeeds unless the dispatch has ended badly.
pub fn judge(dispatch: &Dispatch) -> anyhow::Result<()> {
    let why = dispatch.cause.as_ref().map_or("", |cause| &cause.message);
    Err(match dispatch.phase {
        DispatchPhase::Failed => Failure::Work(format!("the work failed: {why}")),
        DispatchPhase::Cancelled => Failure::Work(format!("the work was cancelled: {why}")),
        DispatchPhase::Refused => Failure::Refused(why.into()),
        _ => return Ok(()),
    }
    .into())
}

fn status(error: &anyhow::Error) -> u8 {
    match (error.downcast_ref(), error.downcast_ref()) {
        (Some(Failure::Work(_)), _) => 1,
        (Some(Failure::Usage(_)), _) => 2,
        (Some(Failure::Refused(_)), _) => 3,
        (Some(Failure::NotSignedIn), _) => 4,
        (Some(Failure::Interrupted(_)), _) => 130,
        (_, Some(hangar_client::Error::Refused { cause, .. })) if cause.reason() == Reason::NotSignedIn => 4,
        (_, Some(hangar_client::Error::Refused { status, .. })) if status.is_client_error() => 3,
        _ => 5,
    }
}

pub fn report(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    let status = status(&error);
    match status {
        130 => terminal::note(PLAIN, &format!("\n{error}")),
        4 if !error.is::<Failure>() => terminal::note(
            BAD,
            "hangar: your token has expired or been revoked; run hangar login, or replace HANGAR_TOKEN if you set it",
        ),
        _ => terminal::note(BAD, &format!("hangar: {error:#}")),
    }
    status.into()
}
