//! The invariants that must hold after a soak run, whichever faults were injected.

use std::collections::{BTreeMap, BTreeSet};

use hangar_domain::token::CompanionToken;

/// Matches every token that Hangar makes, for a sandbox or for a person.
const TOKEN_FORM: &str = "hg[a-z]_[0-9a-f]{64}";

/// What was observed during and after a run.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// For each accepted dispatch, every distinct ending that it was seen to have. There must be exactly one.
    pub ends: BTreeMap<String, BTreeSet<String>>,
    /// How many times each turn's command called the counting server.
    pub runs: BTreeMap<String, usize>,
    /// Steering whose turn failed. If the sandbox died before it could report the steering as read, that runs again.
    pub may_run_again: BTreeSet<String>,
    /// How many requests of each kind succeeded.
    pub kinds: BTreeMap<&'static str, usize>,
    /// The branch of each pull request on the forge.
    pub pull_requests: Vec<String>,
    pub logs: BTreeSet<String>,
    /// The install's credentials, and people's sign-in cookies.
    pub secrets: BTreeSet<String>,
    /// How many pods the limits on capacity count, less how many sessions have one.
    pub miscounted_pods: i64,
    /// The ids of the messages that the API acknowledged.
    pub acknowledged: BTreeSet<String>,
    /// The ids of the messages in the database.
    pub stored: BTreeSet<String>,
    /// For each branch on the forge, the author of its last commit.
    pub authors: BTreeMap<String, String>,
    /// For each branch with a creator record, the person whom the record names.
    pub creators: BTreeMap<String, String>,
    /// The pushes in the forge's reflogs, each as `BRANCH COMMIT`.
    pub landed: BTreeSet<String>,
    /// The pushes that the audit log has as `accepted` or `unknown`, each as `BRANCH COMMIT`.
    pub audited: BTreeSet<String>,
    /// One `BRANCH COMMIT` for each `accepted` row of the audit log. Duplicates are kept, so that they can be detected.
    pub accepted: Vec<String>,
    /// For each turn or job that succeeded, its branch and the file that it created, as `BRANCH FILE`.
    pub succeeded: BTreeSet<String>,
    /// Every file on every branch of the forge, as `BRANCH FILE`.
    pub delivered: BTreeSet<String>,
    /// The pods, Secrets and rows still in use after the Sessions were deleted. There must be none.
    pub left_over: Vec<String>,
}

/// Describes every violated invariant. The list is empty for a correct run.
pub fn breaches(seen: &Evidence) -> Vec<String> {
    let mut found = Vec::new();
    found.extend(
        seen.ends
            .iter()
            .filter(|(_, ends)| ends.len() != 1)
            .map(|(id, ends)| format!("ends of {id}: {ends:?}")),
    );
    let repeated =
        seen.runs.iter().filter(|(turn, runs)| **runs > 1 + usize::from(seen.may_run_again.contains(*turn)));
    found.extend(repeated.map(|(turn, runs)| format!("runs of {turn}: {runs}")));
    let mut branches = BTreeSet::new();
    let doubled = seen.pull_requests.iter().filter(|branch| !branches.insert(*branch));
    found.extend(doubled.map(|branch| format!("second pull request from {branch}")));
    let secrets = seen.secrets.iter().map(|secret| regex::escape(secret)).chain([TOKEN_FORM.into()]);
    let secrets = regex::Regex::new(&Vec::from_iter(secrets).join("|")).unwrap();
    found.extend(
        seen.logs.iter().filter(|line| secrets.is_match(line)).map(|line| format!("secret in {line}")),
    );
    found.extend((seen.miscounted_pods != 0).then(|| format!("miscounted pods: {}", seen.miscounted_pods)));
    found.extend(seen.acknowledged.difference(&seen.stored).map(|id| format!("missing message {id}")));
    let misrecorded =
        seen.authors.iter().filter(|(branch, author)| seen.creators.get(*branch) != Some(author));
    found.extend(
        misrecorded.map(|(branch, _)| format!("record of {branch}: {:?}", seen.creators.get(branch))),
    );
    found.extend(seen.landed.difference(&seen.audited).map(|push| format!("unaudited push {push}")));
    let mut unclaimed = seen.landed.clone();
    let untrue = seen.accepted.iter().filter(|push| !unclaimed.remove(*push));
    found.extend(untrue.map(|push| format!("audit row too many for {push}")));
    found.extend(
        seen.succeeded.difference(&seen.delivered).map(|change| format!("not on its branch: {change}")),
    );
    found.extend(seen.left_over.iter().map(|what| format!("left over: {what}")));
    found
}

/// Corrupts a correct run's evidence in one way for each check, and asserts that the check notices. This exposes a
/// check that passed only because it had no data. `in_use` is what the search for leftovers found while the sessions
/// were still open.
pub fn assert_each_check_can_fail(correct: &Evidence, in_use: &[String]) {
    let assert_detected = |expected: &str, corrupt: &dyn Fn(&mut Evidence)| {
        let mut evidence = correct.clone();
        corrupt(&mut evidence);
        let found = breaches(&evidence);
        assert!(
            !found.is_empty() && found.iter().all(|breach| breach.starts_with(expected)),
            "{expected}: {found:?}"
        );
    };
    assert_detected("ends of", &|seen| seen.ends.values_mut().for_each(BTreeSet::clear));
    assert_detected("ends of", &|seen| {
        seen.ends.values_mut().for_each(|ends| ends.extend(["another".into()]))
    });
    assert_detected("runs of", &|seen| seen.runs.values_mut().for_each(|runs| *runs += 1));
    assert_detected("second pull request", &|seen| seen.pull_requests.extend(correct.pull_requests.clone()));
    assert_detected("runs of the tick", &|seen| {
        seen.runs.iter_mut().filter(|(what, _)| what.starts_with("the tick")).for_each(|(_, runs)| *runs += 1)
    });
    assert_detected("secret in", &|seen| seen.secrets.extend(["this replica leads".into()]));
    assert_detected("secret in", &|seen| seen.logs.extend([CompanionToken::generate().expose().into()]));
    assert_detected("missing message", &|seen| seen.stored.clear());
    assert_detected("record of", &|seen| seen.creators.values_mut().for_each(|person| person.insert(0, 'x')));
    assert_detected("not on its branch", &|seen| seen.delivered.clear());
    assert_detected("unaudited push", &|seen| seen.audited.clear());
    assert_detected("audit row too many", &|seen| seen.accepted.extend(correct.accepted.clone()));
    for kind in ["pod/", "secret/", "the hold"] {
        assert_detected("left over", &|seen| {
            seen.left_over.extend(in_use.iter().find(|it| it.starts_with(kind)).cloned())
        });
    }
}
