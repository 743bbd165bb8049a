//! Formatting helpers for templates.

use hangar_domain::agent::AgentKind;
use hangar_domain::api::{
    AuditEntry, AuthorKind, Delivery, Identity, Message, Presence, Room, RoomRole, Session,
};
use hangar_domain::outcome::{DispatchPhase, Usage};
use hangar_domain::pull_request::{
    CheckState, FollowUps, PullRequestState, PullRequestStatus, Standing, Verdict,
};
use jiff::Timestamp;

pub use crate::render::sentence::html as sentence;

const HUES: usize = 8;

/// Renders a `<time>` element in UTC, which a script converts to the reader's time zone.
pub fn time(at: &Timestamp) -> String {
    format!("<time datetime=\"{at:.0}\">{}</time>", at.strftime("%F %R UTC"))
}

/// Returns the CSS class for a person's colour, which is the same on every page.
pub fn hue(name: &str) -> String {
    format!("hue-{}", name.bytes().map(usize::from).sum::<usize>() % HUES)
}

pub fn initial(name: &str) -> String {
    name.chars().take(1).flat_map(char::to_uppercase).collect()
}

/// Names the agent that wrote a message, or that it was sent to.
pub fn agent_of(message: &Message) -> &'static str {
    message.agent.map_or("The agent", AgentKind::name)
}

/// The agent that `@agent` asks in a room.
pub fn usual_agent(room: &Room) -> AgentKind {
    room.agents.first().copied().unwrap_or_default()
}

/// The handles of the agents that can be asked in a room, for its scripts.
pub fn agent_handles(room: &Room) -> String {
    let others = room.agents.iter().skip(1).copied();
    Vec::from_iter([usual_agent(room)].into_iter().chain(others).map(AgentKind::handle)).join(" ")
}

/// A repository's agents as the values of a form's field, for its script.
pub fn agent_values(agents: &[AgentKind]) -> String {
    Vec::from_iter(agents.iter().map(AsRef::<str>::as_ref)).join(" ")
}

pub fn author(message: &Message) -> &str {
    match message.author_kind {
        AuthorKind::User => {
            message.asked_by.as_deref().or(message.author.as_deref()).unwrap_or("An automation")
        }
        AuthorKind::Agent => agent_of(message),
        AuthorKind::System => "Hangar",
    }
}

/// Returns the name that the identity provider gave for a message's author, unless it came from a forge.
pub fn author_name(message: &Message) -> Option<&str> {
    message.author_name.as_deref().filter(|_| message.asked_by.is_none())
}

pub fn present_name<'a>(presence: &'a Presence, email: &'a str) -> &'a str {
    presence.names.get(email).map_or(email, String::as_str)
}

/// A session that was opened without a title is named after its Kubernetes resource, which tells a reader nothing.
pub fn room_name(name: &str) -> &str {
    let is_id = |id: &str| id.len() == 16 && id.bytes().all(|digit| digit.is_ascii_hexdigit());
    if name.strip_prefix("web-").is_some_and(is_id) { "Untitled session" } else { name }
}

pub fn is_own_session(room: &Room, me: &Identity) -> bool {
    room.session.as_ref().is_some_and(|session| session.person.as_deref() == Some(me.email.as_str()))
}

/// True if the person may remove other people's messages in the room.
pub fn moderates(room: &Room, me: &Identity) -> bool {
    room.role == Some(RoomRole::Owner) || (room.session.is_some() && me.is_admin())
}

pub fn dollars(amount: &f64) -> String {
    format!("${amount:.2}")
}

pub fn or<'a>(text: &'a Option<String>, absent: &'a str) -> &'a str {
    text.as_deref().unwrap_or(absent)
}

pub fn short(commit: &str) -> String {
    format!("{commit:.7}")
}

/// Returns a pull request's number, as in `#12`. On every forge, the number is the last segment of the URL.
pub fn pull_request(url: &str) -> String {
    format!("#{}", url.rsplit('/').next().unwrap_or_default())
}

/// Lists the short facts about a pull request, each with the CSS class that colours it.
pub fn pull_request_facts(pull: &PullRequestStatus) -> Vec<(&'static str, &'static str)> {
    let Standing { state, is_draft, has_conflicts, reviews, checks_state, .. } = &pull.standing;
    let has_verdict = |verdict| reviews.iter().any(|review| review.verdict == verdict);
    match state {
        PullRequestState::Merged => return vec![("merged", "Merged")],
        PullRequestState::Closed => return vec![("", "Closed")],
        PullRequestState::Open => {}
    }
    let facts = [
        (*is_draft, "", "Draft"),
        (!is_draft, "", "Open"),
        (*checks_state == Some(CheckState::Failed), "failed", "Checks failed"),
        (*checks_state == Some(CheckState::Pending), "pending", "Checks running"),
        (*checks_state == Some(CheckState::Cancelled), "", "Checks cancelled"),
        (*checks_state == Some(CheckState::Passed), "passed", "Checks passed"),
        (has_verdict(Verdict::ChangesRequested), "failed", "Changes requested"),
        (has_verdict(Verdict::Approved) && !has_verdict(Verdict::ChangesRequested), "passed", "Approved"),
        (*has_conflicts == Some(true), "failed", "Conflicts"),
        (pull.trouble.is_some(), "pending", "May be out of date"),
        (pull.follow_ups == FollowUps::NeedsConsent, "pending", "Follow-ups need consent"),
    ];
    facts.into_iter().filter(|(holds, ..)| *holds).map(|(_, class, text)| (class, text)).collect()
}

pub fn can_open_pull_request(session: &Session) -> bool {
    session.pull_request_status.as_ref().is_none_or(|pull| pull.standing.state == PullRequestState::Closed)
}

pub fn is_open(pull: &PullRequestStatus) -> bool {
    pull.standing.state == PullRequestState::Open
}

pub fn phase(phase: &DispatchPhase) -> &'static str {
    match phase {
        DispatchPhase::Queued => "Waiting for its turn",
        DispatchPhase::Running => "Working",
        DispatchPhase::Succeeded => "Done",
        DispatchPhase::Failed => "Failed",
        DispatchPhase::Cancelled => "Cancelled",
        DispatchPhase::Refused => "Refused",
    }
}

pub fn delivery(delivery: &Delivery, agent: &str) -> String {
    match delivery {
        Delivery::Sent => format!("Sent. {agent} reads it at its next step."),
        Delivery::Read => format!("✓ Read by {agent}"),
        Delivery::Requeued => "The turn had ended, so this is a turn of its own.".into(),
        Delivery::Missed => format!("{agent} did not read this, because the work had ended."),
    }
}

/// True for a message that asked for a dispatch, and so shows its progress.
pub fn is_request(message: &Message) -> bool {
    message.author_kind == AuthorKind::User && matches!(message.delivery, None | Some(Delivery::Requeued))
}

pub fn file_size(bytes: &u64) -> String {
    match bytes {
        0..1024 => format!("{bytes} B"),
        1024..1_048_576 => format!("{} KiB", bytes / 1024),
        _ => format!("{:.1} MiB", *bytes as f64 / 1_048_576.0),
    }
}

pub fn context(tokens: &u32, window: &Option<u32>) -> String {
    match window.filter(|window| *window > 0) {
        Some(window) => {
            format!(
                "Context {}% full ({}k of {}k tokens)",
                u64::from(*tokens) * 100 / u64::from(window),
                tokens / 1000,
                window / 1000
            )
        }
        None => format!("Context: {}k tokens", tokens / 1000),
    }
}

pub fn cost(usage: &Usage) -> String {
    let read = [usage.input_tokens, usage.cache_read_input_tokens, usage.cache_creation_input_tokens];
    let read: u64 = read.into_iter().map(u64::from).sum();
    format!("${:.3} · {read} tokens in, {} out", usage.cost_usd, usage.output_tokens)
}

pub fn detail(entry: &AuditEntry) -> String {
    let fields = entry.detail.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let said = fields.map(|(name, value)| match value.as_str() {
        Some(text) if name == "message" => format!("{name}: {}", crate::render::sentence::plain(text)),
        Some(text) => format!("{name}: {text}"),
        None => format!("{name}: {value}"),
    });
    said.collect::<Vec<_>>().join(" · ")
}
