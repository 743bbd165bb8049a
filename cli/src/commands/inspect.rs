//! The commands that only read.

use anyhow::{Result, bail};
use hangar_client::Client;
use hangar_domain::api::{Dispatch, WorkFilter};
use hangar_domain::brief::title;
use hangar_domain::diff::{FilePatch, FileStatus};
use serde_json::json;

use crate::target::Target;
use crate::terminal::{self, ACCENT, BAD, BOLD, FAINT, GOOD, Output, PLAIN};

#[derive(clap::Args)]
pub struct List {
    /// Include those that have ended
    #[arg(long, short)]
    all: bool,
    /// Include other people's
    #[arg(long)]
    everyone: bool,
    /// List only those of this Repository
    #[arg(long, short = 'R', value_name = "NAME")]
    repository: Option<String>,
    /// The most sessions to list, and the most jobs
    #[arg(long, short = 'L', default_value_t = 30)]
    limit: usize,
}

pub async fn list(
    client: &Client,
    List { all, everyone, repository, limit }: List,
    output: Output,
) -> Result<()> {
    let person = if everyone { None } else { Some(client.me().await?.email.to_string()) };
    let filter = WorkFilter { person, repository, open: (!all).then_some(true), ..WorkFilter::default() };
    let (sessions, jobs) = (client.sessions(&filter, limit).await?, client.jobs(&filter, limit).await?);
    let session_rows = sessions.iter().map(|session| {
        [
            &*session.id.short(),
            "session",
            &session.phase,
            &session.repository,
            &session.branch,
            &session.title,
        ]
        .map(String::from)
    });
    let job_rows = jobs.iter().map(|job| {
        [
            &*job.id.short(),
            "job",
            &format!("{:?}", job.phase),
            &job.repository,
            &job.branch,
            &title(&job.prompt),
        ]
        .map(String::from)
    });
    let rows = Vec::from_iter(session_rows.chain(job_rows));
    if rows.is_empty() {
        terminal::note(
            FAINT,
            if all {
                "There are no sessions or jobs."
            } else {
                "Nothing is open. --all also lists what has ended."
            },
        );
    } else {
        output.table(["ID", "KIND", "STATE", "REPOSITORY", "BRANCH", "TITLE"], &rows);
    }
    output.object(&json!({
        "sessions": Vec::from_iter(sessions.iter().map(|session| &session.json)),
        "jobs": Vec::from_iter(jobs.iter().map(|job| &job.json)),
    }));
    Ok(())
}

pub async fn view(client: &Client, target: Target, output: Output) -> Result<()> {
    output.object(target.json());
    let field = |name: &str, value: Option<&str>| {
        value.into_iter().for_each(|value| output.line(PLAIN, &format!("{name:14}{value}")))
    };
    let show_work = |label: &str, dispatch: &Dispatch| {
        field(label, Some(&format!("{:?}: {}", dispatch.phase, title(&dispatch.prompt))));
        field("Outcome", dispatch.cause.as_ref().map(|cause| &*cause.message));
        field(
            "Question",
            dispatch.question.iter().flat_map(|asked| &asked.questions).next().map(|part| &*part.question),
        );
        field("Cost", dispatch.usage.as_ref().map(|usage| format!("${:.2}", usage.cost_usd)).as_deref());
        dispatch.reply.iter().for_each(|reply| output.line(PLAIN, &format!("\n{reply}")));
    };
    for (name, key) in [
        ("Title", "title"),
        ("Id", "id"),
        ("Person", "person"),
        ("Repository", "repository"),
        ("Branch", "branch"),
        ("Pull request", "pull_request"),
    ] {
        field(name, target.json()[key].as_str());
    }
    field(
        "Room",
        target.json()["room_id"].as_str().map(|room| client.address(&format!("/rooms/{room}"))).as_deref(),
    );
    match &target {
        Target::Dispatch(dispatch) => show_work("State", dispatch),
        Target::Session(session) => {
            let why = session.cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
            field("State", Some(&format!("{}{why}", session.phase)));
            field("Unpushed", session.unpushed.as_ref().map(|_| "some work is not on the branch"));
            client.turns(session.id, 1).await?.iter().for_each(|turn| show_work("Last turn", turn));
        }
    }
    Ok(())
}

pub async fn diff(client: &Client, target: Target, output: Output) -> Result<()> {
    let diff = client.diff(target.session_id()).await?;
    output.object(&diff.json);
    for file in &diff.files {
        output.line(BOLD, &header(file));
        for line in file.patch.iter().flat_map(|patch| patch.split_inclusive('\n')) {
            let style = [('+', GOOD), ('-', BAD), ('@', ACCENT)]
                .into_iter()
                .find(|(mark, _)| line.starts_with(*mark));
            output.text(
                style.map_or(PLAIN, |(_, style)| style),
                &format!("{}\n", line.strip_suffix('\n').unwrap_or(line)),
            );
        }
    }
    let missing = diff
        .total_files
        .saturating_sub(diff.files.iter().filter(|file| file.patch.is_some() || file.is_binary).count());
    if missing > 0 && !output.json {
        bail!(
            "the changes to {missing} of {} files are too large to show, or past retention; fetch the branch",
            diff.total_files
        );
    } else if diff.total_files == 0 {
        terminal::note(FAINT, "Hangar has no changes on record for this branch.");
    }
    Ok(())
}

fn header(file: &FilePatch) -> String {
    let (old, new) =
        (format!("a/{}", file.old_path.as_ref().unwrap_or(&file.path)), format!("b/{}", file.path));
    let start = format!("diff --git {old} {new}");
    match file.status {
        _ if file.is_binary => format!("{start}\nBinary files {old} and {new} differ"),
        FileStatus::Added => format!("{start}\nnew file mode 100644\n--- /dev/null\n+++ {new}"),
        FileStatus::Deleted => format!("{start}\ndeleted file mode 100644\n--- {old}\n+++ /dev/null"),
        FileStatus::Renamed => {
            format!("{start}\nrename from {}\nrename to {}\n--- {old}\n+++ {new}", &old[2..], file.path)
        }
        FileStatus::Modified => format!("{start}\n--- {old}\n+++ {new}"),
    }
}
