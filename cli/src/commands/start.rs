//! The commands that start work, and that follow it.

use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hangar_client::{Client, NewSession, Object, Request};
use hangar_domain::agent::AgentKind;
use hangar_domain::api::Dispatch;
use hangar_domain::attachment::MAX_ATTACHMENT_BYTES;
use hangar_domain::brief::MAX_PROMPT_BYTES;
use hangar_domain::options::ModelChoice;

use crate::exit::{self, Failure};
use crate::target::{MIN_ID_CHARACTERS, Named, Target};
use crate::terminal::{self, FAINT, Output, PLAIN};
use crate::{clone, follow};

#[derive(clap::Args)]
pub struct Choice {
    /// The agent for new work: claude or codex
    #[arg(long, value_parser = agent)]
    pub agent: Option<String>,
    /// A model's name, or an alias such as opus
    #[arg(long)]
    pub model: Option<String>,
    /// How hard the model thinks: low, medium, high, xhigh or max
    #[arg(long)]
    pub effort: Option<String>,
}

#[derive(clap::Args)]
pub struct Asking {
    /// Attach a file. This can be repeated
    #[arg(long = "file", short, value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Print the id and return at once
    #[arg(long, short)]
    detach: bool,
    #[command(flatten)]
    choice: Choice,
}

#[derive(clap::Args)]
pub struct Run {
    /// What to ask for. With -, it is read from standard input
    prompt: String,
    /// The Repository's name. The default follows from this clone's origin
    #[arg(long, short = 'R', value_name = "NAME")]
    repository: Option<String>,
    /// The branch to push to. The default is a new one
    #[arg(long)]
    branch: Option<String>,
    #[command(flatten)]
    asking: Asking,
}

#[derive(clap::Args)]
pub struct New {
    title: Option<String>,
    /// The Repository's name. The default follows from this clone's origin
    #[arg(long, short = 'R', value_name = "NAME")]
    repository: Option<String>,
    /// The branch to work on. The default is a new one
    #[arg(long)]
    branch: Option<String>,
    /// The branch to start from
    #[arg(long)]
    base: Option<String>,
    #[command(flatten)]
    choice: Choice,
}

#[derive(clap::Args)]
#[command(override_usage = "hangar ask [OPTIONS] [SESSION] <PROMPT>")]
pub struct Ask {
    /// The session's id or the start of it, its branch, or its page's address. The default is this clone's branch
    #[arg(value_name = "SESSION")]
    first: Option<String>,
    /// What to ask for. With -, it is read from standard input
    #[arg(value_name = "PROMPT")]
    second: Option<String>,
    #[command(flatten)]
    asking: Asking,
    /// Have the turn end in a plan, and change nothing
    #[arg(long)]
    plan: bool,
}

impl From<Choice> for ModelChoice {
    fn from(Choice { agent, model, effort }: Choice) -> Self {
        Self { agent: AgentKind::parse(agent.as_deref()).ok().flatten(), model, effort }
    }
}

/// Refuses an unknown agent as a mistake in the command line. An empty text stays, since it resets a schedule's agent.
fn agent(typed: &str) -> Result<String, String> {
    AgentKind::parse(Some(typed)).map(|_| typed.into()).map_err(|cause| cause.message)
}

fn read_at_most(source: impl Read, limit: usize, what: &str) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut content).with_context(|| format!("cannot read {what}"))?;
    if content.len() > limit {
        return Err(Failure::Usage(format!("{what} is larger than the limit of {} KiB", limit / 1024)).into());
    }
    Ok(content)
}

pub fn read_prompt(typed: String) -> Result<String> {
    if typed != "-" {
        return Ok(typed);
    }
    Ok(String::from_utf8_lossy(&read_at_most(std::io::stdin(), MAX_PROMPT_BYTES, "the prompt")?).into_owned())
}

fn read_file(path: &Path) -> Result<(String, Vec<u8>)> {
    let file = std::fs::File::open(path)
        .map_err(|error| Failure::Usage(format!("cannot read {}: {error}", path.display())))?;
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    Ok((name, read_at_most(file, MAX_ATTACHMENT_BYTES, &path.display().to_string())?))
}

impl Asking {
    async fn prepare(self, client: &Client, prompt: String) -> Result<Request> {
        let interactive = !self.detach && prompt != "-" && terminal::is_interactive();
        let mut request =
            Request { interactive, choice: self.choice.into(), ..Request::new(&read_prompt(prompt)?) };
        // Every file is read first, so that a mistyped path uploads nothing.
        for (name, content) in self.files.iter().map(|path| read_file(path)).collect::<Result<Vec<_>>>()? {
            request.attachments.push(client.upload(&name, content.into()).await?.id);
        }
        Ok(request)
    }
}

pub async fn run(
    client: &Client,
    Run { prompt, repository, branch, asking }: Run,
    output: Output,
) -> Result<()> {
    let (repository, detach) = (clone::repository(client, repository).await?, asking.detach);
    let request = asking.prepare(client, prompt).await?;
    let job = submit(client.submit_job(&repository, branch.as_deref(), &request), &request).await?;
    see_through(client, job, detach, request.interactive, output).await
}

pub async fn ask(client: &Client, Ask { first, second, asking, plan }: Ask, output: Output) -> Result<()> {
    // Clap can leave out the first of two arguments only if no option stands between them, so they are sorted out here.
    let (name, prompt) = match (first, second) {
        (name, Some(prompt)) => (name, prompt),
        (Some(prompt), None) if !is_like_id(&prompt) => (None, prompt),
        _ => return Err(Failure::Usage("say what to ask for: hangar ask [SESSION] PROMPT".into()).into()),
    };
    let (session, detach) = (Named { name }.find(client).await?.into_session()?, asking.detach);
    let request = asking.prepare(client, prompt).await?;
    let turn = submit(client.queue_turn(session.id, &request, plan), &request).await?;
    see_through(client, turn, detach, request.interactive, output).await
}

/// A short word of letters alone, such as `added`, is more likely a prompt.
fn is_like_id(word: &str) -> bool {
    let shortest = if word.contains(|c: char| c.is_ascii_digit()) { MIN_ID_CHARACTERS } else { 8 };
    word.len() >= shortest && word.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
}

/// Waits for the server to take a request. If that ends with no answer, it says how to find out whether the request arrived.
async fn submit<T>(
    sending: impl Future<Output = Result<T, hangar_client::Error>>,
    request: &Request,
) -> Result<T> {
    let doubt =
        format!("The request may have arrived. Before you send it again, try: hangar view {}", request.id);
    let sent = tokio::select! {
        sent = sending => sent,
        _ = tokio::signal::ctrl_c() => return Err(Failure::Interrupted(doubt).into()),
    };
    if sent.as_ref().is_err_and(|error| error.reason().is_none()) {
        terminal::note(FAINT, &doubt);
    }
    Ok(sent?)
}

/// Follows a dispatch to its end, and prints its result: a job's pull request, or a turn's reply.
pub async fn see_through(
    client: &Client,
    started: Object<Dispatch>,
    detach: bool,
    takes_input: bool,
    output: Output,
) -> Result<()> {
    terminal::note(FAINT, &client.address(&format!("/jobs/{}", started.id)));
    if detach {
        output.line(PLAIN, &started.id.to_string());
        output.object(&started.json);
        return Ok(());
    }
    let ended = follow::dispatch(client, &started, takes_input).await?;
    output.object(&ended.json);
    exit::judge(&ended)?;
    let result = match ended.session_id {
        None => ended.pull_request.as_ref(),
        // On a terminal, the console has just shown the reply.
        Some(_) => ended
            .reply
            .as_ref()
            .filter(|_| !(std::io::stdout().is_terminal() && std::io::stderr().is_terminal())),
    };
    result.inspect(|result| output.line(PLAIN, result));
    Ok(())
}

pub async fn new(
    client: &Client,
    New { title, repository, branch, base, choice }: New,
    output: Output,
) -> Result<()> {
    let repository = clone::repository(client, repository).await?;
    let wanted = NewSession { repository, title, branch, base_branch: base, choice: choice.into() };
    let session = client.open_session(&wanted).await?;
    let room = client.address(&format!("/rooms/{}", session.room_id));
    terminal::note(
        FAINT,
        &format!("{room}\nIt works on {}. Next: hangar attach {}", session.branch, session.id.short()),
    );
    output.line(PLAIN, &session.id.to_string());
    output.object(&session.json);
    Ok(())
}

pub async fn attach(client: &Client, target: Target, output: Output) -> Result<()> {
    match target {
        Target::Dispatch(dispatch) => {
            see_through(client, *dispatch, false, terminal::is_interactive(), output).await
        }
        Target::Session(session) => {
            let last_turn = follow::session(client, &session).await?;
            output.object(&client.session(session.id).await?.json);
            last_turn.map_or(Ok(()), |turn| exit::judge(&turn))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_with_no_prompt_is_not_taken_for_a_prompt() {
        assert!(["4f2a", "4f2a9c1e-77", "deadbeef"].into_iter().all(is_like_id));
        assert!(!["added", "42", "fix 4f2a", "-"].into_iter().any(is_like_id));
    }
}
