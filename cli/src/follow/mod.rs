//! Follows work live, and passes on what the person types: as an answer, as steering, or as a new request.

mod console;
mod input;
mod questions;

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result};
use console::Console;
use hangar_client::{Client, Event, Events, Object, Request};
use hangar_domain::api::{AuthorKind, Delivery, Dispatch, Message, Session};
use hangar_domain::ids::{DispatchId, MessageId, QuestionId, SessionId};
use hangar_domain::outcome::DispatchPhase;
use hangar_domain::reason::Reason;
use indicatif::ProgressBar;
use questions::Interview;

use crate::exit::Failure;
use crate::terminal::{self, BAD, BOLD, FAINT, GOOD};

/// How many of a session's newest turns are searched for those that have not ended.
const RECENT_TURNS: usize = 50;

/// Follows one turn or job, and returns it once it has ended.
pub async fn dispatch(client: &Client, started: &Dispatch, takes_input: bool) -> Result<Object<Dispatch>> {
    let follow = async {
        // The room is read before the dispatch, so that no change falls between the two.
        let events = client.events(&client.room(started.room_id).await?);
        let mut follower = Follower::new(client, Scope::One(started.id));
        follower.catch_up(client.dispatch(started.id).await?).await?;
        follower.run(events, takes_input).await?;
        follower.report_unread().await?;
        follower.last_ended.context("the work has not ended")
    };
    let name = if started.session_id.is_some() { started.id.to_string() } else { started.id.short() };
    until_interrupted(follow, &name).await
}

/// Follows a session until it closes, or until the input has ended and nothing runs. Returns the last turn that ended.
pub async fn session(client: &Client, session: &Session) -> Result<Option<Object<Dispatch>>> {
    if session.closed_at.is_some() {
        return Err(Failure::Refused("the session is closed; its room has a Continue button".into()).into());
    }
    let follow = async {
        let events = client.events(&client.room(session.room_id).await?);
        let mut follower = Follower::new(client, Scope::Session(session.id));
        terminal::note(
            FAINT,
            &format!("Attached to {}. Type to ask or to steer. Ctrl-C leaves it running.", session.branch),
        );
        for turn in client.turns(session.id, RECENT_TURNS).await?.into_iter().rev() {
            if turn.phase.is_final() {
                follower.ended.insert(turn.id);
                // A script gets the same exit status whether or not the turn ended just before it attached.
                follower.last_ended = Some(turn).filter(|_| !terminal::is_interactive());
            } else {
                follower.catch_up(turn).await?;
            }
        }
        follower.run(events, terminal::is_interactive()).await?;
        Ok(follower.last_ended)
    };
    until_interrupted(follow, &session.id.short()).await
}

async fn until_interrupted<T>(follow: impl Future<Output = Result<T>>, name: &str) -> Result<T> {
    let advice = format!(
        "The work goes on.\n  To follow it again: hangar attach {name}\n  To stop it:         hangar cancel {name}"
    );
    tokio::select! {
        result = follow => result.inspect_err(|_| terminal::note(FAINT, &advice)),
        _ = tokio::signal::ctrl_c() => Err(Failure::Interrupted(advice).into()),
    }
}

#[derive(Clone, Copy)]
enum Scope {
    One(DispatchId),
    Session(SessionId),
}

struct Follower<'a> {
    client: &'a Client,
    scope: Scope,
    console: Console,
    waiting: HashSet<DispatchId>,
    running: Option<DispatchId>,
    ended: HashSet<DispatchId>,
    last_ended: Option<Object<Dispatch>>,
    interview: Option<Interview>,
    asked: HashSet<QuestionId>,
    /// The last turn that was started from here.
    own_turn: Option<DispatchId>,
    steering: Vec<MessageId>,
    /// It shows only on a terminal, and is cleared when it is dropped.
    spinner: Option<ProgressBar>,
}

impl<'a> Follower<'a> {
    fn new(client: &'a Client, scope: Scope) -> Self {
        Self {
            client,
            scope,
            console: Console::default(),
            waiting: HashSet::new(),
            running: None,
            ended: HashSet::new(),
            last_ended: None,
            interview: None,
            asked: HashSet::new(),
            own_turn: None,
            steering: Vec::new(),
            spinner: None,
        }
    }

    fn covers(&self, dispatch: DispatchId) -> bool {
        !self.ended.contains(&dispatch) && !matches!(self.scope, Scope::One(only) if only != dispatch)
    }

    async fn run(&mut self, mut events: Events, takes_input: bool) -> Result<()> {
        let mut lines = takes_input.then(input::messages);
        loop {
            let is_idle = self.waiting.is_empty() && self.running.is_none();
            if is_idle && (lines.is_none() || matches!(self.scope, Scope::One(_))) {
                return Ok(());
            } else if !is_idle && self.running.is_none() && self.spinner.is_none() {
                let spinner =
                    ProgressBar::new_spinner().with_message("Waiting for a sandbox, or for earlier turns");
                self.spinner.insert(spinner).enable_steady_tick(Duration::from_millis(100));
            }
            tokio::select! {
                event = events.next() => match event? {
                    Event::Console(entry) if self.covers(entry.dispatch_id) => {
                        self.spinner = None;
                        self.console.print(&entry);
                    }
                    Event::Dispatch(dispatch) => self.update(*dispatch).await?,
                    Event::Message(message) => self.show(&message),
                    Event::Room(room) if room.session.as_ref().is_some_and(|session| session.closed_at.is_some()) => lines = None,
                    _ => {}
                },
                Some(line) = async { Some(lines.as_mut()?.recv().await) } => match line {
                    Some(line) if line.trim().is_empty() => {}
                    Some(line) => self.pass_on(line.trim()).await?,
                    None => lines = None,
                },
            }
        }
    }

    fn make_room(&mut self) {
        self.spinner = None;
        self.console.end_line();
    }

    async fn print_missed(&mut self, dispatch: DispatchId) -> Result<()> {
        self.spinner = None;
        for entry in self.client.console(dispatch, self.console.last_number(dispatch)).await? {
            self.console.print(&entry);
        }
        Ok(())
    }

    async fn catch_up(&mut self, dispatch: Object<Dispatch>) -> Result<()> {
        self.print_missed(dispatch.id).await?;
        self.update(dispatch).await
    }

    async fn update(&mut self, dispatch: Object<Dispatch>) -> Result<()> {
        let id = dispatch.id;
        if !self.covers(id) {
            return Ok(());
        }
        self.waiting.remove(&id);
        self.running.take_if(|running| *running == id);
        self.interview.take_if(|open| {
            open.dispatch == id && dispatch.question.as_ref().is_none_or(|now| now.id != open.question.id)
        });
        match dispatch.phase {
            DispatchPhase::Queued => drop(self.waiting.insert(id)),
            DispatchPhase::Running => {
                self.running = Some(id);
                self.spinner = None;
                if let Some(question) =
                    dispatch.question.clone().filter(|question| self.asked.insert(question.id))
                {
                    self.print_missed(id).await?;
                    self.make_room();
                    self.interview = Some(Interview::start(id, question));
                }
            }
            phase => {
                // An event has the dispatch's latest state, so after a lost connection it can come before the console's
                // end.
                self.print_missed(id).await?;
                self.make_room();
                let why = dispatch.cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
                if phase == DispatchPhase::Succeeded || matches!(self.scope, Scope::Session(_)) {
                    terminal::note(
                        if phase == DispatchPhase::Succeeded { GOOD } else { BAD },
                        &format!("{phase:?}{why}"),
                    );
                }
                self.ended.insert(id);
                self.last_ended = Some(dispatch);
            }
        }
        Ok(())
    }

    /// Shows what people and Hangar say. The console already has the agent's words, and the dispatch its own end.
    fn show(&mut self, message: &Message) {
        let is_about_ended = message.dispatch_id.is_some_and(|id| self.ended.contains(&id));
        let is_news = match self.scope {
            Scope::One(id) => message.dispatch_id.is_none_or(|about| about == id),
            Scope::Session(_) => true,
        };
        let (style, text) = match message.author_kind {
            AuthorKind::User => (
                BOLD,
                format!(
                    "{}: {}",
                    message
                        .asked_by
                        .as_ref()
                        .or(message.author.as_ref())
                        .map_or("An automation", |name| name),
                    message.body
                ),
            ),
            AuthorKind::System
                if !is_about_ended && !message.dispatch_phase.is_some_and(DispatchPhase::is_final) =>
            {
                (FAINT, message.body.clone())
            }
            _ => return,
        };
        if is_news {
            self.make_room();
            terminal::note(style, &text);
        }
    }

    /// A refusal is only reported, since the person can type again.
    async fn pass_on(&mut self, line: &str) -> Result<()> {
        self.make_room();
        match self.send(line).await {
            Ok(Some(turn)) => self.update(turn).await?,
            // The client repeats an answer whose response was lost, and the server refuses the repeat.
            Err(refusal) if refusal.reason() == Some(Reason::NoQuestion) => terminal::note(
                BAD,
                "The question is already answered or withdrawn. If the connection broke, your own answer may have arrived.",
            ),
            Err(refusal @ hangar_client::Error::Refused { .. }) => terminal::note(BAD, &refusal.to_string()),
            other => drop(other?),
        }
        Ok(())
    }

    /// Returns the turn that the line has started, if it has.
    async fn send(&mut self, line: &str) -> hangar_client::Result<Option<Object<Dispatch>>> {
        if self.interview.is_some() {
            if let Some(done) = self.interview.take_if(|interview| interview.take(line)) {
                self.client.answer(done.dispatch, &done.answers).await?;
            }
            return Ok(None);
        }
        // The last line of a paste is sent only with Enter, and belongs to the turn that the others have started.
        let own_waiting = self.own_turn.filter(|turn| self.waiting.contains(turn));
        match (own_waiting.or(self.running), self.scope) {
            (Some(id), _) | (None, Scope::One(id)) => {
                let message = self.client.steer(id, line).await?;
                self.steering.push(message.id);
                match message.dispatch_id {
                    // The turn had just ended, so the line has become one of its own.
                    Some(turn) if turn != id => self.client.dispatch(turn).await.map(Some),
                    _ => Ok(None),
                }
            }
            (None, Scope::Session(session)) => {
                let request = Request { interactive: true, ..Request::new(line) };
                self.own_turn = Some(request.id);
                self.client.queue_turn(session, &request, false).await.map(Some)
            }
        }
    }

    /// Says what has become of the steering that the agent did not read before the work ended.
    async fn report_unread(&self) -> Result<()> {
        for id in &self.steering {
            let Message { delivery, dispatch_id, body, .. } = self.client.message(*id).await?;
            let fate = match (delivery, dispatch_id) {
                (Some(Delivery::Requeued), Some(turn)) => {
                    format!("It is now a turn of its own: hangar attach {turn}")
                }
                (Some(Delivery::Missed), _) => "The agent never got it.".into(),
                _ => continue,
            };
            terminal::note(BOLD, &format!("“{body:.40}” came too late. {fate}"));
        }
        Ok(())
    }
}
