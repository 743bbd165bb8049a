//! Rate limits for each person, and validation of names.

use hangar_domain::brief::clean_line;
use hangar_domain::email::Email;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_store::app::Person;

use super::Web;
use crate::problem::Problem;

const MAX_NAME_CHARACTERS: usize = 200;

impl Web {
    pub async fn count_message(&self, person: &Person) -> Result<(), Problem> {
        count(person, "messages", self.rates.messages_per_minute).await
    }

    pub async fn count_dispatch(&self, person: &Person) -> Result<(), Problem> {
        count(person, "dispatches", self.rates.dispatches_per_minute).await
    }

    pub async fn count_sign_in(&self, email: &Email) -> Result<(), Problem> {
        let limit = self.rates.sign_ins_per_minute;
        let wait = self.store.spend_sign_in(email, limit).await?;
        wait.map_or(Ok(()), |seconds| Err(Problem::rate_limited("sign-ins", limit, seconds)))
    }
}

async fn count(person: &Person, what: &str, limit: u32) -> Result<(), Problem> {
    person
        .spend(what, limit)
        .await?
        .map_or(Ok(()), |seconds| Err(Problem::rate_limited(what, limit, seconds)))
}

/// Checks a name's length and cleans it into one line. Returns `None` if it has no visible text.
pub fn optional_name(text: &str, reason: Reason) -> Result<Option<String>, Cause> {
    if text.chars().count() > MAX_NAME_CHARACTERS {
        return Err(Cause::new(reason, "a name or a title may have at most 200 characters"));
    }
    Ok(Some(clean_line(text)).filter(|name| !name.is_empty()))
}

pub fn name(text: &str) -> Result<String, Cause> {
    optional_name(text, Reason::InvalidName)?
        .ok_or_else(|| Cause::new(Reason::InvalidName, "the name has no visible text"))
}

/// Normalises a Repository's or a companion's name for a lookup. NUL is replaced, because Postgres rejects it in
/// text.
pub fn normalise_name(text: &str) -> String {
    text.trim().to_lowercase().replace('\0', "\u{fffd}")
}
