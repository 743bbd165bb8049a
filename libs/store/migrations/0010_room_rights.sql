-- What hangar_app may read and do for a person in rooms.

CREATE FUNCTION current_private_rooms() RETURNS SETOF uuid LANGUAGE sql STABLE AS $$
  SELECT room_id FROM room_members WHERE person_id = (SELECT current_person())
$$;
CALL expose('current_private_rooms', 'hangar_app');

-- A session room is visible where its session is, by an earlier policy, and by no membership.
CREATE POLICY members ON rooms FOR SELECT TO hangar_app
  USING (session_id IS NULL AND id IN (SELECT current_private_rooms()));
CREATE POLICY members ON room_members FOR SELECT TO hangar_app USING (room_id IN (SELECT current_private_rooms()));

-- A private room's job is for those of its members who may use the repository.
CREATE POLICY private_job ON dispatches AS RESTRICTIVE FOR SELECT TO hangar_app USING (id <> session_id OR EXISTS (
  SELECT FROM sessions s WHERE s.id = session_id AND (private_room IS NULL OR private_room IN (SELECT current_private_rooms()))));

CREATE POLICY with_room ON messages FOR SELECT TO hangar_app USING (EXISTS (SELECT FROM rooms r WHERE r.id = room_id)
  AND (author_kind = 'user' OR dispatch_id IS NULL OR EXISTS (SELECT FROM dispatches d WHERE d.id = dispatch_id)));
CREATE POLICY with_room ON room_events FOR SELECT TO hangar_app USING (EXISTS (SELECT FROM rooms r WHERE r.id = room_id));
CREATE POLICY with_room ON presence FOR SELECT TO hangar_app USING (EXISTS (SELECT FROM rooms r WHERE r.id = room_id));
CREATE POLICY with_message ON reactions FOR SELECT TO hangar_app
  USING (EXISTS (SELECT FROM messages m WHERE m.id = message_id));

CREATE POLICY own ON messages FOR INSERT TO hangar_app WITH CHECK (
  author_kind = 'user' AND author_id = (SELECT current_person()) AND EXISTS (SELECT FROM rooms r WHERE r.id = room_id));
CREATE POLICY own ON reactions TO hangar_app
  USING (person_id = (SELECT current_person()) AND EXISTS (SELECT FROM messages m WHERE m.id = message_id));
CREATE POLICY own ON read_marks TO hangar_app
  USING (person_id = (SELECT current_person()) AND EXISTS (SELECT FROM rooms r WHERE r.id = room_id));
CREATE POLICY own ON presence TO hangar_app
  USING (person_id = (SELECT current_person()) AND EXISTS (SELECT FROM rooms r WHERE r.id = room_id));

GRANT SELECT ON room_members, messages, room_events, reactions, read_marks, presence TO hangar_app;
GRANT INSERT (id, room_id, author_kind, author_id, body) ON messages TO hangar_app;
GRANT INSERT (message_id, person_id, emoji), DELETE ON reactions TO hangar_app;
GRANT INSERT, UPDATE (number) ON read_marks TO hangar_app;
GRANT INSERT, UPDATE (until), DELETE ON presence TO hangar_app;

CREATE VIEW api_rooms WITH (security_invoker) AS
  SELECT r.id, r.position, r.name, r.session_id, r.repository, r.last_event, r.active_at, r.created_at,
    (SELECT to_jsonb(s) FROM api_sessions s WHERE s.id = r.session_id) AS session,
    (SELECT role FROM room_members WHERE room_id = r.id AND person_id = (SELECT current_person())) AS role,
    EXISTS (SELECT FROM sessions WHERE id = r.session_id AND job) AS of_job, coalesce(mark.number, 0) AS read_to,
    (SELECT count(*) FROM (SELECT FROM messages WHERE room_id = r.id AND number > coalesce(mark.number, 0)
      AND author_id IS DISTINCT FROM (SELECT current_person()) LIMIT 100) few) AS unread
  FROM rooms r LEFT JOIN read_marks mark ON mark.room_id = r.id;

CREATE VIEW api_members WITH (security_invoker) AS
  SELECT room_id, email, m.role FROM room_members m JOIN people p ON p.id = m.person_id;

CREATE VIEW api_messages WITH (security_invoker) AS
  SELECT m.id, m.position, m.room_id, m.number, m.author_kind, m.body, m.dispatch_id, m.created_at,
    (SELECT name FROM rooms WHERE id = m.room_id) AS room_name,
    (SELECT email FROM people WHERE id = m.author_id) AS author,
    (SELECT phase FROM dispatches WHERE id = m.dispatch_id) AS dispatch_phase,
    ARRAY(SELECT jsonb_build_object('emoji', emoji, 'people', array_agg(email ORDER BY at))
      FROM reactions JOIN people p ON p.id = person_id WHERE message_id = m.id
      GROUP BY emoji ORDER BY min(at)) AS reactions
  FROM messages m;

-- The event is null once the retention sweep has taken what it was about.
CREATE VIEW api_room_events WITH (security_invoker) AS
  SELECT e.room_id, e.number, CASE
    WHEN kind IN ('message', 'reactions') THEN (SELECT jsonb_build_object(kind, m) FROM api_messages m WHERE id = subject)
    WHEN kind = 'dispatch' THEN (SELECT jsonb_build_object(kind, d) FROM api_dispatches d WHERE id = subject)
    WHEN kind = 'setup' THEN (SELECT jsonb_build_object(kind, s) FROM api_setups s WHERE session_id = subject)
    WHEN kind = 'room' THEN (SELECT jsonb_build_object(kind, r) FROM api_rooms r WHERE id = e.room_id)
    ELSE (SELECT jsonb_build_object(kind, c) FROM console_events c WHERE dispatch_id = subject AND number = console_number)
    END AS event
  FROM room_events e;

GRANT SELECT ON api_rooms, api_members, api_messages, api_room_events TO hangar_app;

CREATE FUNCTION sees_room(room uuid) RETURNS boolean LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT CASE WHEN session_id IS NULL THEN id IN (SELECT current_private_rooms()) ELSE sees_session(session_id) END
  FROM rooms WHERE id = room
); END $$;

CREATE FUNCTION sees_dispatch(dispatch uuid) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT EXISTS (SELECT FROM dispatches WHERE id = dispatch AND sees_session(session_id) AND sees_room(room_of(session_id)))
$$;

CREATE FUNCTION app_cancel_dispatch(dispatch uuid) RETURNS void LANGUAGE sql AS $$
  SELECT cancel_dispatch(dispatch) WHERE sees_dispatch(dispatch)
$$;
CALL expose('app_cancel_dispatch', 'hangar_app');

-- Under a policy Postgres will not use the index for `@@`. So this finds the ids, and the caller reads
-- the messages under its policies.
CREATE FUNCTION app_search(query text, room uuid, before bigint, most bigint) RETURNS SETOF uuid
LANGUAGE plpgsql STABLE AS $$
DECLARE
  keys text[] := barred(required_person());
  wanted tsquery := (SELECT string_agg(quote_literal(lexeme) || ':*', ' & ') FROM unnest(words(query)));
BEGIN
  RETURN QUERY SELECT m.id FROM messages m JOIN rooms r ON r.id = m.room_id LEFT JOIN sessions s ON s.id = r.session_id
  WHERE words(body) @@ wanted AND (room IS NULL OR r.id = room) AND (before IS NULL OR m.position < before)
    AND CASE WHEN s.id IS NULL THEN r.id IN (SELECT current_private_rooms()) ELSE NOT s.reads && keys END
  ORDER BY m.position DESC LIMIT most;
END $$;
CALL expose('app_search', 'hangar_app');
-- The best plan depends on how common the words are.
ALTER FUNCTION app_search SET plan_cache_mode = force_custom_plan;

CREATE FUNCTION app_create_room(title text, repo text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  person uuid := held_person();
  key text := (SELECT access_key(name, identity) FROM repositories WHERE name = repo);
  refusal jsonb := CASE WHEN repo IS NOT NULL AND key IS NULL THEN repository_gone(repo) ELSE no_access(person, ARRAY[key]) END;
  room uuid;
BEGIN
  IF refusal IS NOT NULL THEN
    RETURN refused(refusal);
  END IF;
  INSERT INTO rooms (name, repository) VALUES (title, repo) RETURNING id INTO room;
  INSERT INTO room_members VALUES (room, person, 'owner');
  RETURN ok(to_jsonb(room));
END $$;
CALL expose('app_create_room', 'hangar_app');

-- A null role removes. Owners may change anyone, and anyone may leave.
CREATE FUNCTION app_set_member(room uuid, address text, wanted text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  actor uuid := required_person();
  person uuid;
  was text;
BEGIN
  PERFORM hold_person(on_roster(address));
  person := on_roster(address);
  PERFORM FROM rooms WHERE id = room FOR NO KEY UPDATE;
  SELECT role INTO was FROM room_members WHERE room_id = room AND person_id = person;
  IF sees_room(room) IS NOT TRUE THEN
    RETURN no_such('room');
  ELSIF room NOT IN (SELECT current_private_rooms()) THEN
    RETURN cause('SessionRoom', 'a session room has no members: it is open to all who may use its repository');
  ELSIF (wanted IS NOT NULL OR person IS DISTINCT FROM actor)
    AND NOT EXISTS (SELECT FROM room_members WHERE room_id = room AND person_id = actor AND role = 'owner') THEN
    RETURN cause('NotAnOwner', 'only an owner of the room may manage its members');
  ELSIF wanted IS NULL AND was IS NULL THEN
    RETURN no_such('member');
  ELSIF person IS NULL THEN
    RETURN cause('InvalidPerson', off_roster(address)->>'message');
  ELSIF wanted IS NOT DISTINCT FROM was THEN
    RETURN NULL;
  ELSIF was = 'owner' AND NOT EXISTS (
      SELECT FROM room_members WHERE room_id = room AND person_id <> person AND role = 'owner') THEN
    RETURN cause('LastOwner', 'a room needs an owner; make someone else one first');
  END IF;

  DELETE FROM room_members WHERE room_id = room AND person_id = person AND wanted IS NULL;
  DELETE FROM presence WHERE room_id = room AND person_id = person AND wanted IS NULL;
  INSERT INTO room_members SELECT room, person, wanted WHERE wanted IS NOT NULL
  ON CONFLICT (room_id, person_id) DO UPDATE SET role = wanted;
  PERFORM tell(room, format(CASE
    WHEN wanted IS NULL AND person = actor THEN '%s left the room.'
    WHEN wanted IS NULL THEN '%s removed %s.'
    WHEN wanted = 'owner' THEN '%s made %s an owner.'
    WHEN was IS NULL THEN '%s added %s.'
    ELSE '%s made %s a member.' END, email_of(actor), address));
  PERFORM emit(room, 'room');
  RETURN NULL;
END $$;
CALL expose('app_set_member', 'hangar_app');

-- Posts a mention of the agent. It queues a turn or a job, or the room is told why nothing ran.
CREATE FUNCTION app_mention(message uuid, room uuid, dispatch uuid, prompt text, brief text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  r rooms;
  s sessions;
  obstacle text;
BEGIN
  SELECT * INTO r FROM rooms WHERE id = room AND sees_room(id);
  IF NOT FOUND THEN
    RETURN;
  END IF;
  PERFORM held_person();
  s := lock_session(r.session_id);
  obstacle := CASE
    WHEN r.repository IS NOT NULL THEN
      submit_job(dispatch, r.repository, required_person(), NULL, false, NULL, prompt, brief, private => room, message => message)->>'message'
    WHEN s.id IS NULL THEN 'this room has no session and no repository. Start one with New session, and ask in its room'
    WHEN s.state = 'open' AND (repository_of(s)).name IS NULL THEN repository_gone(s.repository)->>'message'
    ELSE app_queue_dispatch(dispatch, s.id, message, prompt, brief)->>'message' END;
  IF obstacle IS NOT NULL THEN
    INSERT INTO messages (id, room_id, author_kind, author_id, body) VALUES (message, room, 'user', required_person(), prompt);
    PERFORM tell(room, format('Nothing ran: %s.', obstacle));
  END IF;
END $$;
CALL expose('app_mention', 'hangar_app');
