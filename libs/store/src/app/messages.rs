//! Posting, listing, reacting to and searching the messages in rooms.

use hangar_domain::api::{Message, Page, Paging, Room, Search};
use hangar_domain::brief::{Brief, MAX_REMARKS, Remark};
use hangar_domain::ids::{AttachmentId, DispatchId, MessageId, RoomId};
use hangar_domain::options::DispatchOptions;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use serde_json::json;
use sqlx::query_scalar;

use super::Person;
use super::attachments::uuids;
use super::paging::{Order, Select, invalid, limit, normalize_filter, numeric_cursor};
use crate::{Decision, Error, Result, into_decision, storable};

const MAX_SEARCH_BYTES: usize = 1024;
const IS_REVISED: &str = "SELECT EXISTS (SELECT FROM room_events e JOIN messages m ON m.id = e.subject
    WHERE e.room_id = $1 AND e.number > $2 AND kind = 'changed' AND coalesce(edited_at, removed_at) IS NOT NULL)";

/// Treats a duplicate id as success. If two requests send the same message or dispatch at once, it is stored once and
/// both then read it back.
pub(super) fn ignore_duplicate<T: Default>(result: Result<T>) -> Result<T> {
    match result {
        Err(Error::Database(sqlx::Error::Database(error)))
            if matches!(error.constraint(), Some("messages_pkey" | "dispatches_pkey" | "sessions_pkey")) =>
        {
            Ok(T::default())
        }
        other => other,
    }
}

impl Person {
    /// Lists a room's messages, newest first.
    pub async fn messages(&self, room: RoomId, paging: &Paging) -> Result<Decision<Page<Message>>> {
        let select = Select::from("api_messages").and("room_id = ?", Some(room.0));
        self.page(select, Order::Descending("number"), paging).await
    }

    /// Lists a room's messages that are numbered below `before`, oldest first.
    pub async fn messages_forwards(
        &self,
        room: RoomId,
        before: i64,
        paging: &Paging,
    ) -> Result<Decision<Page<Message>>> {
        let select =
            Select::from("api_messages").and("room_id = ?", Some(room.0)).and("number < ?", Some(before));
        self.page(select, Order::Ascending("number"), paging).await
    }

    /// Returns the number of the oldest message from someone else that the person has not read.
    pub async fn first_unread(&self, room: &Room) -> Result<Option<i64>> {
        let query = query_scalar(
            "SELECT number FROM messages WHERE room_id = $1 AND number > $2 AND removed_at IS NULL
               AND author_id IS DISTINCT FROM (SELECT current_person()) ORDER BY number LIMIT 1",
        );
        Ok(self.run(query.bind(room.id.0).bind(room.read_to)).await?.pop())
    }

    pub async fn message(&self, message: MessageId) -> Result<Option<Message>> {
        let query = query_scalar("SELECT to_jsonb(m) FROM api_messages m WHERE id = $1").bind(message.0);
        Ok(self.read(query).await?.pop())
    }

    pub async fn post(&self, message: MessageId, room: RoomId, body: &str) -> Result<()> {
        let insert = query_scalar(
            "INSERT INTO messages (id, room_id, author_kind, author_id, body)
             SELECT $1, id, 'user', current_person(), $3 FROM rooms WHERE id = $2 AND archived_at IS NULL RETURNING true",
        );
        ignore_duplicate(self.write(insert.bind(message.0).bind(room.0).bind(body)).await).map(drop)
    }

    /// Like [`Self::post`], for a message that may have attachments.
    pub async fn post_with(
        &self,
        message: MessageId,
        room: RoomId,
        body: &str,
        attachments: &[AttachmentId],
    ) -> Result<Decision<()>> {
        if attachments.is_empty() {
            return self.post(message, room, body).await.map(Ok);
        }
        let query = query_scalar("SELECT app_post($1, $2, $3, $4)").bind(message.0).bind(room.0);
        ignore_duplicate(self.call(query.bind(body).bind(uuids(attachments))).await).map(into_decision)
    }

    /// Posts a message that mentions the agent, and queues a turn or a job for it. If nothing can run, a system message
    /// tells the room why.
    pub async fn mention(&self, message: MessageId, room: RoomId, brief: &Brief) -> Result<()> {
        self.mention_with(message, room, brief, &DispatchOptions::default()).await.map(drop)
    }

    /// Like [`Self::mention`]. If the options are refused, nothing is posted.
    pub async fn mention_with(
        &self,
        message: MessageId,
        room: RoomId,
        brief: &Brief,
        options: &DispatchOptions,
    ) -> Result<Decision<()>> {
        self.mention_as_of(message, (room, i64::MAX), brief, options).await
    }

    /// Like [`Self::mention_with`], for a brief whose background was read after the room's event `last_event`. It is
    /// refused with `MessageChanged` if a message has been edited or removed since, because the brief may have the old
    /// text.
    pub async fn mention_as_of(
        &self,
        message: MessageId,
        (room, last_event): (RoomId, i64),
        brief: &Brief,
        options: &DispatchOptions,
    ) -> Result<Decision<()>> {
        let post = async {
            let query =
                query_scalar("SELECT app_mention($1, $2, $3, $4, $5, $6)").bind(message.0).bind(room.0);
            let query = query.bind(DispatchId::random().0).bind(&brief.request).bind(&brief.text);
            let mut transaction = self.begin().await?;
            let refusal = query.bind(storable(options)).fetch_one(&mut *transaction).await?;
            // Posting has locked the room, so any revision that this does not see will find the new brief.
            if query_scalar(IS_REVISED).bind(room.0).bind(last_event).fetch_one(&mut *transaction).await? {
                let why = "earlier messages were changed while this one was being sent; send it again";
                return Ok(Some(Cause::new(Reason::MessageChanged, why).into()));
            }
            transaction.commit().await?;
            Ok(refusal)
        };
        ignore_duplicate(post.await).map(into_decision)
    }

    /// Returns the recent chat messages that the agent has not seen yet, oldest first. For a session on a local
    /// companion, only messages from people who may dispatch to that companion are included.
    ///
    /// The messages are whole, and there may be one more than a brief quotes, so that the brief can say what it cut.
    pub async fn remarks(&self, room: RoomId) -> Result<Vec<Remark>> {
        let query = query_scalar(
            "WITH recent AS (SELECT * FROM messages WHERE room_id = $1 AND author_kind = 'user' ORDER BY number DESC LIMIT 200)
             SELECT jsonb_build_object('author', email, 'body', body)
             FROM recent JOIN people p ON p.id = author_id WHERE dispatch_id IS NULL AND removed_at IS NULL AND number > (
               SELECT coalesce(max(number), 0) FROM recent JOIN dispatches d ON d.id = dispatch_id
               WHERE phase = 'Succeeded' AND d.id <> d.session_id AND delivery IS NULL
                 AND options->>'is_command' IS DISTINCT FROM 'true' AND strpos(brief, '<hangar-context>') > 0)
               AND NOT EXISTS (SELECT FROM rooms r JOIN sessions s ON s.id = r.session_id
                 JOIN companions c ON c.id = s.companion_id
                 WHERE r.id = $1 AND c.person_id <> p.id AND p.email <> ALL (c.allowed))
             ORDER BY number DESC LIMIT $2",
        );
        let mut remarks = self.read(query.bind(room.0).bind(i32::from(MAX_REMARKS) + 1)).await?;
        remarks.reverse();
        Ok(remarks)
    }

    pub async fn react(&self, message: MessageId, emoji: &str, on: bool) -> Result<()> {
        let statement = query_scalar(if on {
            "INSERT INTO reactions (message_id, person_id, emoji) SELECT id, current_person(), $2 FROM messages
             WHERE id = $1 ON CONFLICT DO NOTHING RETURNING true"
        } else {
            "DELETE FROM reactions WHERE message_id = $1 AND emoji = $2 RETURNING true"
        });
        self.write(statement.bind(message.0).bind(emoji)).await.map(drop)
    }

    /// Lists the messages that match a search, newest first.
    pub async fn search(&self, search: &Search, paging: &Paging) -> Result<Decision<Page<Message>>> {
        match search_select(search, paging) {
            Ok(select) => self.page(select, Order::Descending("position"), paging).await,
            Err(cause) => Ok(Err(cause)),
        }
    }
}

fn search_select(search: &Search, paging: &Paging) -> Decision<Select> {
    let words = normalize_filter(&search.q).filter(|words| words.len() <= MAX_SEARCH_BYTES);
    let words = words.ok_or_else(|| invalid("q takes the words to search for, up to 1 KiB of them"))?;
    let (before, most) = (numeric_cursor(paging)?, limit(paging)? + 1);
    let arguments = json!({"words": words, "room": search.room, "before": before, "most": most});
    Ok(Select::from("api_messages").and(
        "id = ANY (ARRAY(SELECT app_search(words, room, before, most)
         FROM jsonb_to_record(?) wanted(words text, room uuid, before bigint, most bigint)))",
        Some(arguments),
    ))
}
