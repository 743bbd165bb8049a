-- What is said in rooms: messages, reactions, read marks, search and mentions of the agent.

-- Turns text into search terms. It splits at punctuation, so that `login` finds `src/login.rs`.
CREATE OR REPLACE FUNCTION words(body text) RETURNS tsvector LANGUAGE sql IMMUTABLE AS $$
  SELECT to_tsvector('simple', regexp_replace(body, '[[:punct:]]+', ' ', 'g'))
$$;
-- The search index calls this function as the role that inserts the message, so that role needs the grant.
GRANT EXECUTE ON FUNCTION words TO hangar_app;

-- Posts a system message in a room.
CREATE OR REPLACE FUNCTION tell(room uuid, notice text, dispatch uuid DEFAULT NULL) RETURNS void LANGUAGE sql AS $$
  INSERT INTO messages (room_id, author_kind, body, dispatch_id) VALUES (room, 'system', notice, dispatch)
$$;

CREATE POLICY with_room ON messages FOR SELECT TO hangar_app USING (EXISTS (SELECT FROM rooms r WHERE r.id = room_id)
  AND (author_kind = 'user' OR dispatch_id IS NULL OR EXISTS (SELECT FROM dispatches d WHERE d.id = dispatch_id)));
CREATE POLICY own ON messages FOR INSERT TO hangar_app WITH CHECK (
  author_kind = 'user' AND author_id = (SELECT current_person()) AND EXISTS (SELECT FROM rooms r WHERE r.id = room_id));
GRANT SELECT ON messages TO hangar_app;
GRANT INSERT (id, room_id, author_kind, author_id, body) ON messages TO hangar_app;

CREATE POLICY with_message ON reactions FOR SELECT TO hangar_app
  USING (EXISTS (SELECT FROM messages m WHERE m.id = message_id));
CREATE POLICY own ON reactions TO hangar_app
  USING (person_id = (SELECT current_person()) AND EXISTS (SELECT FROM messages m WHERE m.id = message_id));
GRANT SELECT ON reactions TO hangar_app;
GRANT INSERT (message_id, person_id, emoji), DELETE ON reactions TO hangar_app;

CREATE POLICY own ON read_marks TO hangar_app
  USING (person_id = (SELECT current_person()) AND EXISTS (SELECT FROM rooms r WHERE r.id = room_id));
GRANT SELECT ON read_marks TO hangar_app;
GRANT INSERT, UPDATE (number) ON read_marks TO hangar_app;

CREATE OR REPLACE VIEW api_messages WITH (security_invoker) AS
  SELECT m.id, m.position, m.room_id, m.number, m.author_kind, m.body, m.dispatch_id, m.created_at,
    (SELECT name FROM rooms WHERE id = m.room_id) AS room_name,
    (SELECT email FROM people WHERE id = m.author_id) AS author,
    (SELECT phase FROM dispatches WHERE id = m.dispatch_id) AS dispatch_phase,
    ARRAY(SELECT jsonb_build_object('emoji', emoji, 'people', array_agg(email ORDER BY at))
      FROM reactions JOIN people p ON p.id = person_id WHERE message_id = m.id
      GROUP BY emoji ORDER BY min(at)) AS reactions,
    ARRAY(SELECT jsonb_build_object('id', id, 'name', name, 'size', size, 'media_type', media_type)
      FROM attachments WHERE message_id = m.id ORDER BY position) AS attachments,
    m.delivery,
    (SELECT follow_up->>'asked_by' FROM dispatches WHERE id = m.dispatch_id AND message_id = m.id) AS asked_by
  FROM messages m;
GRANT SELECT ON api_messages TO hangar_app;

-- Searches the messages. Under row-level security, Postgres will not use the index for `@@`. So this function finds the
-- ids as the owner, and the caller then reads those messages under its own policies.
CREATE OR REPLACE FUNCTION app_search(query text, room uuid, before bigint, most bigint) RETURNS SETOF uuid
LANGUAGE plpgsql STABLE AS $$
DECLARE
  barred_keys text[] := barred(required_person());
  wanted tsquery := (SELECT string_agg(quote_literal(lexeme) || ':*', ' & ')::tsquery FROM unnest(words(query)));
BEGIN
  RETURN QUERY SELECT m.id FROM messages m JOIN rooms r ON r.id = m.room_id LEFT JOIN sessions s ON s.id = r.session_id
  WHERE words(body) @@ wanted AND (room IS NULL OR r.id = room) AND (before IS NULL OR m.position < before)
    AND CASE WHEN s.id IS NULL THEN r.id IN (SELECT current_private_rooms()) ELSE NOT s.reads && barred_keys END
  ORDER BY m.position DESC LIMIT most;
END $$;
CALL expose('app_search', 'hangar_app');
-- Each search is planned afresh, because the best query plan depends on how common its words are.
ALTER FUNCTION app_search SET plan_cache_mode = force_custom_plan;

-- Posts a message that mentions the agent, and queues a turn or a job for it. If that is refused, it tells the room why
-- nothing ran.
CREATE OR REPLACE FUNCTION app_mention(message uuid, room uuid, dispatch uuid, prompt text, brief text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  r rooms;
  s sessions;
  refusal text;
BEGIN
  SELECT * INTO r FROM rooms WHERE id = room AND sees_room(id);
  IF NOT FOUND THEN
    RETURN;
  END IF;
  PERFORM lock_current_person();
  s := lock_session(r.session_id);
  refusal := CASE
    WHEN r.repository IS NOT NULL THEN
      submit_job(dispatch, r.repository, required_person(), NULL, false, NULL, prompt, brief, private => room, message => message)->>'message'
    WHEN s.id IS NULL THEN 'this room has no session and no repository. Start one with New session, and ask in its room'
    WHEN s.state = 'open' AND (repository_of(s)).name IS NULL THEN repository_gone(s.repository)->>'message'
    ELSE app_queue_dispatch(dispatch, s.id, message, prompt, brief)->>'message' END;
  IF refusal IS NOT NULL THEN
    INSERT INTO messages (id, room_id, author_kind, author_id, body) VALUES (message, room, 'user', required_person(), prompt);
    PERFORM tell(room, format('Nothing ran: %s.', refusal));
  END IF;
END $$;
CALL expose('app_mention(uuid, uuid, uuid, text, text)', 'hangar_app');
