//! `hangar schedule`, which manages jobs that start at set times.

use anyhow::Result;
use hangar_client::{Client, Object};
use hangar_domain::api::{NewSchedule, Schedule, ScheduleChange};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::start::{Choice, read_prompt, see_through};
use crate::clone;
use crate::exit::Failure;
use crate::target::MIN_ID_CHARACTERS;
use crate::terminal::{self, FAINT, Output, PLAIN};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a schedule, and print its id
    Create {
        /// What each job asks for. With -, it is read from standard input
        prompt: String,
        /// The minute, hour, day of the month, month and day of the week, as in "0 6 * * 1-5"
        #[arg(long)]
        cron: String,
        /// A name such as Europe/Berlin. The default is this machine's zone
        #[arg(long, value_name = "ZONE")]
        time_zone: Option<String>,
        /// The Repository's name. The default follows from this clone's origin
        #[arg(long, short = 'R', value_name = "NAME")]
        repository: Option<String>,
        #[command(flatten)]
        choice: Choice,
    },
    /// List your schedules. An admin also gets other people's
    #[command(alias = "ls")]
    List,
    /// Show a schedule and its last runs
    View(Named),
    /// Change a schedule
    Edit {
        #[command(flatten)]
        named: Named,
        /// What each job asks for. With -, it is read from standard input
        #[arg(long)]
        prompt: Option<String>,
        #[arg(long)]
        cron: Option<String>,
        #[arg(long, value_name = "ZONE")]
        time_zone: Option<String>,
        #[command(flatten)]
        choice: Choice,
    },
    /// Start no more jobs until it is resumed
    Suspend(Named),
    /// Resume a schedule that is suspended, or that Hangar has stopped
    Resume(Named),
    /// Run it now, and follow the job
    Run {
        #[command(flatten)]
        named: Named,
        /// Print the job's id and return at once
        #[arg(long, short)]
        detach: bool,
    },
    /// Delete a schedule. Its jobs stay
    Delete {
        #[command(flatten)]
        named: Named,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(clap::Args)]
pub struct Named {
    /// The schedule's id or the start of it, or the name of its resource
    schedule: String,
}

impl Named {
    async fn find(self, client: &Client) -> Result<Object<Schedule>> {
        let (name, mut found) = (self.schedule.trim().to_lowercase(), client.schedules().await?);
        let is_named = |one: &Object<Schedule>| one.resource.as_ref() == Some(&name);
        let has_named = found.iter().any(is_named);
        found.retain(|one| {
            is_named(one)
                || (!has_named && name.len() >= MIN_ID_CHARACTERS && one.id.to_string().starts_with(&name))
        });
        if found.len() > 1 {
            return Err(Failure::Usage(format!("several schedules match {name}; type more of the id")).into());
        }
        Ok(found.pop().ok_or_else(|| {
            Failure::Refused(format!("you have no schedule {name}; hangar schedule list shows them"))
        })?)
    }

    async fn change(self, client: &Client, change: ScheduleChange, output: Output) -> Result<()> {
        let changed = client.change_schedule(self.find(client).await?.id, &change).await?;
        terminal::note(PLAIN, &state(&changed));
        output.object(&changed.json);
        Ok(())
    }
}

impl Command {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        let suspending = |suspend| ScheduleChange { suspend: Some(suspend), ..ScheduleChange::default() };
        match self {
            Self::Create { prompt, cron, time_zone, repository, choice: Choice { agent, model, effort } } => {
                let (repository, prompt) =
                    (clone::repository(client, repository).await?, read_prompt(prompt)?);
                let time_zone = time_zone.or_else(|| TimeZone::system().iana_name().map(Into::into));
                let created = client
                    .create_schedule(&NewSchedule {
                        repository,
                        cron,
                        time_zone,
                        prompt,
                        agent,
                        model,
                        effort,
                        suspend: None,
                    })
                    .await?;
                terminal::note(FAINT, &state(&created));
                output.line(PLAIN, &created.id.to_string());
                output.object(&created.json);
                Ok(())
            }
            Self::List => list(client, output).await,
            Self::View(named) => view(client, named, output).await,
            Self::Edit { named, prompt, cron, time_zone, choice: Choice { agent, model, effort } } => {
                let prompt = prompt.map(read_prompt).transpose()?;
                named
                    .change(
                        client,
                        ScheduleChange { cron, time_zone, prompt, agent, model, effort, suspend: None },
                        output,
                    )
                    .await
            }
            Self::Suspend(named) => named.change(client, suspending(true), output).await,
            Self::Resume(named) => named.change(client, suspending(false), output).await,
            Self::Run { named, detach } => {
                let job = client.run_schedule(named.find(client).await?.id).await?;
                see_through(client, job, detach, terminal::is_interactive(), output).await
            }
            Self::Delete { named, yes } => {
                let schedule = named.find(client).await?;
                if !yes
                    && !terminal::confirm(&format!(
                        "Delete “{}”, a schedule of {}?",
                        schedule.title,
                        person(&schedule)
                    ))
                {
                    return Err(Failure::Usage(
                        "nothing was deleted; pass --yes to delete without being asked".into(),
                    )
                    .into());
                }
                Ok(client.delete_schedule(schedule.id).await?)
            }
        }
    }
}

fn person(schedule: &Schedule) -> &str {
    schedule.person.as_deref().unwrap_or("an automation")
}

fn local_time(at: Timestamp) -> String {
    at.to_zoned(TimeZone::system()).strftime("%a %F %R %Z").to_string()
}

fn state(schedule: &Schedule) -> String {
    match (&schedule.stopped, schedule.next_run_at) {
        (Some(cause), _) => format!("Stopped: {cause}"),
        (None, Some(at)) => format!("Next run {}", local_time(at)),
        (None, None) => "Suspended".into(),
    }
}

async fn list(client: &Client, output: Output) -> Result<()> {
    let schedules = client.schedules().await?;
    let rows = Vec::from_iter(schedules.iter().map(|one| {
        let when = format!("{} {}", one.cron, one.time_zone);
        [one.id.short(), one.repository.clone(), person(one).into(), when, state(one), one.title.clone()]
    }));
    if rows.is_empty() {
        terminal::note(FAINT, "You have no schedules.");
    } else {
        output.table(["ID", "REPOSITORY", "PERSON", "WHEN", "STATE", "TITLE"], &rows);
    }
    output.object(&schedules.iter().map(|one| one.json.clone()).collect());
    Ok(())
}

async fn view(client: &Client, named: Named, output: Output) -> Result<()> {
    let schedule = named.find(client).await?;
    let Schedule { repository, cron, time_zone, prompt, runs, .. } = &*schedule;
    output.line(
        PLAIN,
        &format!(
            "{repository}, at {cron} in {time_zone}, for {}\n{}\n\n{prompt}\n",
            person(&schedule),
            state(&schedule)
        ),
    );
    let rows = Vec::from_iter(runs.iter().map(|run| {
        let outcome = run.cause.as_ref().map(|cause| hangar_domain::text::truncate(&cause.message, 200));
        [
            local_time(run.at),
            run.job_id.map(|job| job.short()).unwrap_or_default(),
            run.phase.clone(),
            outcome.unwrap_or_default(),
        ]
    }));
    if !rows.is_empty() {
        output.table(["TIME", "JOB", "STATE", "OUTCOME"], &rows);
    }
    output.object(&schedule.json);
    Ok(())
}
