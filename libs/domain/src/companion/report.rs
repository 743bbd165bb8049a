//! What a companion reports about a turn's work.

use serde::{Deserialize, Serialize};

use crate::brief::clean_line;
use crate::commit::CommitId;
use crate::outcome::{Cause, Usage};
use crate::scrub::scrub;
use crate::shorten::truncate;

const MAX_NOTICES: usize = 10;

/// How a session's branch differs from its base.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Changes {
    /// The changed files, up to the first 300.
    pub files: Vec<ChangedFile>,
    pub total_files: usize,
    pub added: u64,
    pub removed: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ChangedFile {
    pub path: String,
    /// The number of lines added. For a binary file, `added` and `removed` are both 0.
    pub added: u64,
    pub removed: u64,
}

/// The work in a session's checkout that is not on its branch on the forge.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Unpushed {
    /// What the commits that are not on the branch change.
    pub changes: Changes,
    /// The side branch on the forge that has a copy of those commits.
    pub saved_as: Option<String>,
    /// The files and folders that were left out of Hangar's commit, up to the first 50.
    pub left_out: Vec<String>,
}

/// Reports that the work of a finished turn has reached the session's branch after all, or no longer needs to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LateSave {
    /// False if the branch did not move, as when someone else had merged the work.
    pub has_pushed: bool,
    pub commit: Option<String>,
    pub changes: Option<Changes>,
    pub unpushed: Option<Unpushed>,
}

impl LateSave {
    pub fn scrub(&mut self) {
        names(&mut self.changes, &mut self.unpushed).for_each(|name| *name = scrub(name));
    }
}

/// The names of files and branches in a report. The agent chose them, so they may hold secrets.
fn names<'a>(
    changes: &'a mut Option<Changes>,
    unpushed: &'a mut Option<Unpushed>,
) -> impl Iterator<Item = &'a mut String> {
    let paths = |changes: &'a mut Changes| changes.files.iter_mut().map(|file| &mut file.path);
    let in_unpushed = unpushed.iter_mut().flat_map(move |Unpushed { changes, saved_as, left_out }| {
        paths(changes).chain(saved_as).chain(left_out)
    });
    changes.iter_mut().flat_map(paths).chain(in_unpushed)
}

/// Makes a companion's notice fit for a room and for a brief. It may quote a file's name or a forge's message, so it is
/// kept to one line, in which no text can pass for a request.
pub fn clean_notice(text: &str) -> String {
    truncate(&clean_line(&scrub(text)), Cause::MAX_MESSAGE_BYTES)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Succeeded,
    Failed,
    Cancelled,
}

/// A companion's final report on a dispatch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finish {
    pub phase: Ending,
    pub cause: Cause,
    pub reply: Option<String>,
    /// The tip of the session's branch on the forge, if the branch exists there. For a job, the commit that it
    /// pushed.
    pub commit: Option<String>,
    /// The branch's tip when the agent began, if the turn then moved the branch. An undo goes back to it.
    pub start_commit: Option<CommitId>,
    pub usage: Option<Usage>,
    pub changes: Option<Changes>,
    /// The Repository's check script, which the job passed.
    pub check: Option<String>,
    pub unpushed: Option<Unpushed>,
    /// What the room, and the agent at its next turn, must hear about the work.
    #[serde(default)]
    pub notices: Vec<String>,
}

impl Finish {
    pub fn scrub(&mut self) {
        self.notices = self.notices.iter().take(MAX_NOTICES).map(|notice| clean_notice(notice)).collect();
        let paths = names(&mut self.changes, &mut self.unpushed);
        for text in paths.chain(&mut self.reply).chain(&mut self.check).chain([&mut self.cause.message]) {
            *text = scrub(text);
        }
    }
}
