-- What is said in rooms: messages, reactions, read marks and mentions of the agent.

-- Posts a system message in a room.
CREATE OR REPLACE FUNCTION tell(room uuid, notice text, dispatch uuid DEFAULT NULL) RETURNS void LANGUAGE sql AS $$
  INSERT INTO messages (room_id, author_kind, body, dispatch_id) VALUES (room, 'system', notice, dispatch)
$$;

CREATE POLICY with_room ON messages FOR SELECT TO hangar_app USING (EXISTS (SELECT FROM rooms r WHERE r.id = room_id)
  AND (author_kind = 'user' OR dispatch_id IS NULL OR EXISTS (SELECT FROM dispatches d WHERE d.id = dispatch_id)));
CREATE POLICY own ON messages FOR INSERT TO hangar_app WITH CHECK (author_kind = 'user'
  AND author_id = (SELECT current_person()) AND EXISTS (SELECT FROM rooms r WHERE r.id = room_id AND archived_at IS NULL));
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
    (SELECT follow_up->>'asked_by' FROM dispatches WHERE id = m.dispatch_id AND message_id = m.id AND retry_of IS NULL) AS asked_by,
    (SELECT full_name FROM people WHERE id = m.author_id) AS author_name,
    m.edited_at, m.removed_at, (SELECT email FROM people WHERE id = m.removed_by) AS removed_by, m.seen_by_agent,
    ARRAY(SELECT email FROM mentions JOIN people p ON p.id = person_id WHERE message_id = m.id ORDER BY email) AS mentions,
    (SELECT agent FROM sessions WHERE id = coalesce((SELECT session_id FROM dispatches WHERE id = m.dispatch_id),
      (SELECT session_id FROM rooms WHERE id = m.room_id))) AS agent
  FROM messages m;
GRANT SELECT ON api_messages TO hangar_app;

CREATE OR REPLACE FUNCTION post_unanswered(message uuid, room uuid, prompt text, why text) RETURNS void LANGUAGE sql AS $$
  INSERT INTO messages (id, room_id, author_kind, author_id, body) VALUES (message, room, 'user', required_person(), prompt);
  SELECT tell(room, format('Nothing ran: %s.', why));
$$;

-- Posts a message that mentions the agent, and queues a turn or a job for it. If that is refused, it tells the room why
-- nothing ran.
CREATE OR REPLACE FUNCTION app_mention(message uuid, room uuid, dispatch uuid, prompt text, brief text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  r rooms;
  s sessions;
  refusal text;
BEGIN
  SELECT * INTO r FROM rooms WHERE id = room AND sees_room(id) AND archived_at IS NULL;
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
  PERFORM post_unanswered(message, room, prompt, refusal) WHERE refusal IS NOT NULL;
END $$;
CALL expose('app_mention(uuid, uuid, uuid, text, text)', 'hangar_app');
