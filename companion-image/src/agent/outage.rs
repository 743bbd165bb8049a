//! Decides how long a model request is tried again. Left to itself, a CLI would go on for hours, or give up at once.

use std::time::{Duration, Instant};

/// How often the console says that the turn is still waiting.
const REMIND_AFTER: Duration = Duration::from_secs(60);
/// The CLI's own longest pause. A rate limit can ask for a longer one, which is not worth waiting for past the limit.
const LONGEST_PAUSE_SECONDS: u64 = 300;
/// How many times the CLI may try after an answer that waiting does not change, such as a refused key.
const MAX_HOPELESS_ATTEMPTS: u32 = 3;

/// A model request that failed, and that can be tried again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retry {
    pub attempt: u32,
    pub retry_delay_ms: f64,
    /// `None` if the request got no answer.
    pub status: Option<u16>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Wait,
    /// Wait, and show this in the console.
    Tell(String),
    GiveUp(String),
}

/// A run of failed model requests with no answer in between.
pub struct Outage {
    limit: Duration,
    began: Instant,
    told: Option<Instant>,
    last_attempt: u32,
}

impl Outage {
    pub fn new(limit: Duration, began: Instant) -> Self {
        Self { limit, began, told: None, last_attempt: 0 }
    }

    /// The CLI also repeats a retry's event during a long pause. Only an attempt that fails after the limit counts, so
    /// that an outage which ends just in time is still ridden out.
    pub fn judge(&mut self, retry: Retry, now: Instant) -> Verdict {
        let is_new_attempt = std::mem::replace(&mut self.last_attempt, retry.attempt) != retry.attempt;
        let trouble = match retry.status {
            None => "the model API cannot be reached".to_owned(),
            Some(429) => "the model API's rate limit is reached (429)".to_owned(),
            Some(529) => "the model API is overloaded (529)".to_owned(),
            Some(503) => "the model API or Hangar's database is unavailable (503)".to_owned(),
            Some(status @ (408 | 409 | 500..)) => format!("the model API is failing ({status})"),
            Some(status) if retry.attempt >= MAX_HOPELESS_ATTEMPTS => {
                return Verdict::GiveUp(format!("the model API refused the request ({status})"));
            }
            Some(_) => return Verdict::Wait,
        };
        let (waited, limit) = ((now - self.began).as_secs(), self.limit.as_secs());
        let next_attempt = waited + (retry.retry_delay_ms / 1000.0) as u64;
        let is_last =
            (waited >= limit && self.told.is_some()) || next_attempt > limit + LONGEST_PAUSE_SECONDS;
        if is_new_attempt && is_last {
            Verdict::GiveUp(format!(
                "{trouble}, and that outlasts the SandboxClass's outageTimeout of {}; ask again later",
                in_words(limit)
            ))
        } else if self.told.is_none_or(|told| now - told >= REMIND_AFTER) {
            self.told = Some(now);
            Verdict::Tell(match limit.saturating_sub(waited) {
                0 => format!("{trouble}; Hangar will try once more"),
                left => format!("{trouble}; Hangar will keep trying for {}", in_words(left)),
            })
        } else {
            Verdict::Wait
        }
    }
}

fn in_words(seconds: u64) -> String {
    if seconds < 120 { format!("{seconds} seconds") } else { format!("{} minutes", seconds / 60) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdicts(status: u16, retries: &[(u64, u32)]) -> String {
        let began = Instant::now();
        let mut outage = Outage::new(Duration::from_secs(600), began);
        let judge = |&(seconds, attempt): &(u64, u32)| match outage.judge(
            Retry { attempt, status: Some(status), retry_delay_ms: 1000.0 },
            began + Duration::from_secs(seconds),
        ) {
            Verdict::Wait => "wait",
            Verdict::Tell(_) => "tell",
            Verdict::GiveUp(_) => "stop",
        };
        Vec::from_iter(retries.iter().map(judge)).join(" ")
    }

    #[test]
    fn only_an_attempt_that_fails_after_the_limit_ends_the_wait_and_a_refusal_ends_it_soon() {
        assert_eq!(
            verdicts(529, &[(0, 1), (1, 2), (590, 9), (620, 9), (700, 10)]),
            "tell wait tell wait stop"
        );
        assert_eq!(verdicts(401, &[(0, 1), (1, 2), (2, 3)]), "wait wait stop");
        let for_an_hour = Retry { attempt: 1, status: Some(429), retry_delay_ms: 3_600_000.0 };
        let verdict =
            Outage::new(Duration::from_secs(600), Instant::now()).judge(for_an_hour, Instant::now());
        assert!(matches!(verdict, Verdict::GiveUp(why) if why.contains("outageTimeout of 10 minutes")));
    }
}
