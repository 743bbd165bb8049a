//! What must hold after any run, however it was disturbed.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// Each accepted dispatch, with every distinct end that it was ever seen to have.
    pub ends: BTreeMap<String, BTreeSet<String>>,
    /// How often each turn's command called the witness.
    pub runs: BTreeMap<String, usize>,
    pub acknowledged: BTreeSet<String>,
    pub stored: BTreeSet<String>,
    /// Each branch on the forge with its tip's author, and with its recorded creator.
    pub authors: BTreeMap<String, String>,
    pub creators: BTreeMap<String, String>,
    /// `BRANCH COMMIT`, from the forge's reflogs and from the audit log.
    pub landed: BTreeSet<String>,
    pub audited: BTreeSet<String>,
    /// The same for each row that says `accepted` rather than `unknown`.
    pub accepted: Vec<String>,
    pub left_over: Vec<String>,
}

pub fn breaches(seen: &Evidence) -> Vec<String> {
    let mut found = Vec::new();
    found.extend(
        seen.ends
            .iter()
            .filter(|(_, ends)| ends.len() != 1)
            .map(|(id, ends)| format!("ends of {id}: {ends:?}")),
    );
    found.extend(
        seen.runs.iter().filter(|(_, runs)| **runs > 1).map(|(turn, runs)| format!("runs of {turn}: {runs}")),
    );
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
    found.extend(seen.left_over.iter().map(|what| format!("left over: {what}")));
    found
}

/// Spoils a sound run's own evidence in each way, so a check that had nothing to look at fails too. `in_use` is
/// what the search for left-overs found while the sessions were still open.
pub fn assert_each_check_can_fail(sound: &Evidence, in_use: &[String]) {
    let spoilt = |expected: &str, spoil: &dyn Fn(&mut Evidence)| {
        let mut evidence = sound.clone();
        spoil(&mut evidence);
        let found = breaches(&evidence);
        assert!(
            !found.is_empty() && found.iter().all(|breach| breach.starts_with(expected)),
            "{expected}: {found:?}"
        );
    };
    spoilt("ends of", &|seen| seen.ends.values_mut().for_each(BTreeSet::clear));
    spoilt("ends of", &|seen| seen.ends.values_mut().for_each(|ends| ends.extend(["another".into()])));
    spoilt("runs of", &|seen| seen.runs.values_mut().for_each(|runs| *runs += 1));
    spoilt("missing message", &|seen| seen.stored.clear());
    spoilt("record of", &|seen| seen.creators.values_mut().for_each(|person| person.insert(0, 'x')));
    spoilt("unaudited push", &|seen| seen.audited.clear());
    spoilt("audit row too many", &|seen| seen.accepted.extend(sound.accepted.clone()));
    for kind in ["pod/", "secret/", "the hold"] {
        spoilt("left over", &|seen| {
            seen.left_over.extend(in_use.iter().find(|it| it.starts_with(kind)).cloned())
        });
    }
}
