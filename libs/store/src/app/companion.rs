//! The queries behind the companion API. Each identifies the calling companion by the hash of its token.

use hangar_domain::command::Command;
use hangar_domain::companion::{
    Assignment, Attach, ConsoleEvent, Ending, EventBatch, EventReceipt, Finish, Grant, Hello, Join,
    JoinRequest, LateSave, OutsideChange, SandboxSettings, Sessions, Turn, TurnState, Welcome, clean_notice,
};
use hangar_domain::ids::DispatchId;
use hangar_domain::outcome::Cause;
use hangar_domain::token::{CompanionToken, GrantToken, TokenHash};
use serde_json::json;
use sqlx::types::Json;
use sqlx::{query, query_scalar};
use uuid::Uuid;

use super::AppStore;
use crate::{Decision, Result, into_decision, storable};

impl AppStore {
    /// Returns the id that notifications for the token's holder carry: that of its session, its warm sandbox or its
    /// local companion. `None` if the token is unknown or revoked, or is a pod's token used from `outside` the cluster.
    pub async fn companion_caller(&self, token: &TokenHash, outside: bool) -> Result<Option<Uuid>> {
        let query = query_scalar("SELECT companion_caller($1, $2)").bind(token.as_bytes());
        Ok(query.bind(outside).fetch_one(&self.pool).await?)
    }

    /// Replaces a sandbox's companion token with `successor`. Does nothing once the sandbox has joined.
    pub async fn rotate(&self, token: &TokenHash, successor: &TokenHash) -> Result<()> {
        let query = query("SELECT companion_rotate($1, $2)").bind(token.as_bytes());
        query.bind(successor.as_bytes()).execute(&self.pool).await?;
        Ok(())
    }

    /// Registers a newly started process of a local companion, and ends the sandboxes of any earlier process.
    pub async fn hello(&self, token: &TokenHash, hello: Hello) -> Result<Decision<Welcome>> {
        let query = query_scalar::<_, Json<_>>("SELECT companion_hello($1, $2)").bind(token.as_bytes());
        Ok(query.bind(hello.process.0).fetch_one(&self.pool).await?.0)
    }

    /// Lists a local companion's open sessions, and records that the companion is online.
    pub async fn local_sessions(&self, token: &TokenHash, hello: Hello) -> Result<Decision<Sessions>> {
        let query = query_scalar::<_, Json<_>>("SELECT companion_sessions($1, $2)").bind(token.as_bytes());
        Ok(query.bind(hello.process.0).fetch_one(&self.pool).await?.0)
    }

    /// Lets a local companion serve one of its sessions, under a new token for that session alone.
    pub async fn attach(&self, token: &TokenHash, attach: &Attach) -> Result<Decision<()>> {
        let own = CompanionToken::from(&*attach.token).hash();
        let query = query_scalar("SELECT companion_attach($1, $2, $3, $4)").bind(token.as_bytes());
        let query =
            query.bind(attach.session.0).bind(own.as_bytes()).bind(storable(&SandboxSettings::own_machine()));
        Ok(into_decision(query.fetch_one(&self.pool).await?))
    }

    /// Stores the latest output of the Repository's `setup` script, for the room to show.
    pub async fn show_setup(&self, token: &TokenHash, output: &str) -> Result<()> {
        let query = query("SELECT companion_show_setup($1, $2)").bind(token.as_bytes());
        query.bind(output.replace('\0', "\u{fffd}")).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn save_checkpoint(&self, token: &TokenHash, content: &[u8]) -> Result<()> {
        let query = query("SELECT companion_save_checkpoint($1, $2)").bind(token.as_bytes());
        query.bind(content).execute(&self.pool).await?;
        Ok(())
    }

    /// Returns the closed session whose sandbox may still store its final checkpoint with this token.
    pub async fn final_saver(&self, token: &TokenHash) -> Result<Option<Uuid>> {
        Ok(query_scalar("SELECT companion_final_saver($1)")
            .bind(token.as_bytes())
            .fetch_one(&self.pool)
            .await?)
    }

    pub async fn save_final_checkpoint(&self, token: &TokenHash, content: &[u8]) -> Result<()> {
        let query = query("SELECT companion_save_final_checkpoint($1, $2)").bind(token.as_bytes());
        query.bind(content).execute(&self.pool).await?;
        Ok(())
    }

    /// Posts a notice in the session's room, and adds it to the agent's next brief.
    pub async fn notice(&self, token: &TokenHash, text: &str) -> Result<()> {
        let query = query("SELECT companion_notice($1, $2)").bind(token.as_bytes());
        query.bind(clean_notice(text)).execute(&self.pool).await?;
        Ok(())
    }

    /// Stores the commands that the composer offers.
    pub async fn list_commands(&self, token: &TokenHash, commands: &[Command]) -> Result<()> {
        let query = query("SELECT companion_list_commands($1, $2)").bind(token.as_bytes());
        query.bind(storable(&commands)).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn late_save(&self, token: &TokenHash, dispatch: DispatchId, save: &LateSave) -> Result<()> {
        let query = query("SELECT companion_late_save($1, $2, $3)").bind(token.as_bytes());
        query.bind(dispatch.0).bind(storable(save)).execute(&self.pool).await?;
        Ok(())
    }

    /// Returns the session's checkpoint. A new session first inherits the work that its person left on the branch.
    pub async fn checkpoint(&self, token: &TokenHash) -> Result<Option<Vec<u8>>> {
        Ok(query_scalar("SELECT companion_checkpoint($1)")
            .bind(token.as_bytes())
            .fetch_one(&self.pool)
            .await?)
    }

    /// Records whether some work exists only on the sandbox's disk. While it does, the session is not suspended.
    pub async fn hold_work(&self, token: &TokenHash, holding: bool) -> Result<()> {
        query("SELECT companion_hold_work($1, $2)")
            .bind(token.as_bytes())
            .bind(holding)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// Joins as a companion that declares no abilities. See [`Self::join_declaring`].
    pub async fn join(&self, token: &TokenHash, join: Join) -> Result<Decision<Option<Assignment>>> {
        self.join_declaring(token, &JoinRequest { join, abilities: None }).await
    }

    /// Records the companion's abilities and the result of its isolation check. Returns its assignment, or `None` while
    /// the sandbox waits in a warm pool.
    pub async fn join_declaring(
        &self,
        token: &TokenHash,
        request: &JoinRequest,
    ) -> Result<Decision<Option<Assignment>>> {
        let query = query_scalar::<_, Json<_>>("SELECT companion_join($1, $2, $3)").bind(token.as_bytes());
        Ok(query.bind(request.join.isolated).bind(&request.abilities).fetch_one(&self.pool).await?.0)
    }

    /// Checks again, after the clone, that no other person's sandbox has written to the session's base branch. A
    /// refusal closes the session.
    pub async fn check_base(&self, token: &TokenHash) -> Result<Decision<()>> {
        let query = query_scalar("SELECT companion_check_base($1)").bind(token.as_bytes());
        Ok(into_decision(query.fetch_one(&self.pool).await?))
    }

    pub async fn fail_sandbox(&self, token: &TokenHash, cause: &Cause) -> Result<()> {
        let query = query("SELECT companion_fail($1, $2)").bind(token.as_bytes()).bind(storable(cause));
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// Marks the sandbox as ready and claims its next turn. Until that turn finishes, every claim returns it again.
    pub async fn claim(&self, token: &TokenHash) -> Result<Option<Turn>> {
        let query =
            query_scalar::<_, Option<Json<_>>>("SELECT companion_claim($1, true)").bind(token.as_bytes());
        Ok(query.fetch_one(&self.pool).await?.map(|turn| turn.0))
    }

    pub async fn add_events(
        &self,
        token: &TokenHash,
        dispatch: DispatchId,
        batch: &EventBatch,
    ) -> Result<Decision<EventReceipt>> {
        let events: Vec<_> = batch.events.iter().cloned().map(Some).collect();
        self.add_events_with_gaps(token, dispatch, batch.first_number, &events).await
    }

    /// Stores console events under consecutive numbers. A `None` uses up its number and stores nothing.
    pub async fn add_events_with_gaps(
        &self,
        token: &TokenHash,
        dispatch: DispatchId,
        first_number: u32,
        events: &[Option<ConsoleEvent>],
    ) -> Result<Decision<EventReceipt>> {
        let batch = json!({
            "token": hex::encode(token.as_bytes()),
            "dispatch": dispatch,
            "first_number": first_number,
            "events": storable(&events),
        });
        // An empty batch only reads, and one whose numbers are out of range would fail the others too.
        let can_share = !events.is_empty() && i32::try_from(first_number as usize + events.len()).is_ok();
        if can_share && let Some(receipt) = self.console_commits.submit(&batch).await {
            return Ok(receipt);
        }
        let query = query_scalar::<_, Json<_>>("SELECT companion_add_events($1, $2, $3, $4)")
            .bind(token.as_bytes())
            .bind(dispatch.0)
            .bind(i64::from(first_number))
            .bind(&batch["events"]);
        Ok(query.fetch_one(&self.pool).await?.0)
    }

    /// Summarizes a running turn. Unlike the other queries, this applies the checks of [`Self::companion_caller`] itself.
    pub async fn turn_state(
        &self,
        token: &TokenHash,
        outside: bool,
        dispatch: DispatchId,
    ) -> Result<Decision<TurnState>> {
        let query =
            query_scalar::<_, Json<_>>("SELECT companion_turn_state($1, $2, $3)").bind(token.as_bytes());
        Ok(query.bind(outside).bind(dispatch.0).fetch_one(&self.pool).await?.0)
    }

    /// Records that the branch was changed outside the session. Returns the turn's brief with a note about the change
    /// appended.
    pub async fn note_change(
        &self,
        token: &TokenHash,
        dispatch: DispatchId,
        change: &OutsideChange,
    ) -> Result<Decision<String>> {
        let query = query_scalar::<_, Json<_>>("SELECT companion_note_change($1, $2, $3, $4)")
            .bind(token.as_bytes())
            .bind(dispatch.0)
            .bind(storable(change))
            .bind(storable(&change.news()));
        Ok(query.fetch_one(&self.pool).await?.0)
    }

    /// Issues a delivery grant, which lets a job's companion push once, from one given commit to another.
    pub async fn grant(
        &self,
        token: &TokenHash,
        dispatch: DispatchId,
        grant: &Grant,
    ) -> Result<Decision<()>> {
        let hash = GrantToken::from(&*grant.token).hash();
        let query = query_scalar("SELECT companion_grant($1, $2, $3, $4, $5)")
            .bind(token.as_bytes())
            .bind(dispatch.0);
        Ok(into_decision(
            query
                .bind(hash.as_bytes())
                .bind(grant.old.as_str())
                .bind(grant.new.as_str())
                .fetch_one(&self.pool)
                .await?,
        ))
    }

    pub async fn finish(
        &self,
        token: &TokenHash,
        dispatch: DispatchId,
        report: &Finish,
    ) -> Result<Decision<()>> {
        // The room shows a failure's message anyway. The agent gets it too if it is about work that was not saved.
        let is_about_work = report.phase == Ending::Failed && report.unpushed.is_some();
        let note = is_about_work.then(|| clean_notice(&format!("the last turn failed: {}", report.cause)));
        let mut report = json!(report);
        report["note_for_agent"] = note.into();
        let query = query_scalar("SELECT companion_finish($1, $2, $3)")
            .bind(token.as_bytes())
            .bind(dispatch.0)
            .bind(storable(&report));
        Ok(into_decision(query.fetch_one(&self.pool).await?))
    }
}
