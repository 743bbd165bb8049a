-- Rooms, and the members of private ones.

CREATE OR REPLACE FUNCTION forbid_room_kind_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  RAISE 'a private room never becomes a session room, and a session room keeps its session';
END $$;
CREATE TRIGGER keep_kind BEFORE UPDATE OF session_id ON rooms FOR EACH ROW EXECUTE FUNCTION forbid_room_kind_change();

-- Returns a session's own room or, for a job that has none, the private room in which it was requested.
CREATE OR REPLACE FUNCTION room_of(session uuid) RETURNS uuid LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT coalesce((SELECT id FROM rooms WHERE session_id = session), (SELECT private_room FROM sessions WHERE id = session))
); END $$;

CREATE OR REPLACE FUNCTION current_private_rooms() RETURNS SETOF uuid LANGUAGE sql STABLE AS $$
  SELECT room_id FROM room_members WHERE person_id = (SELECT current_person())
$$;
CALL expose('current_private_rooms', 'hangar_app');

CREATE POLICY with_session ON rooms FOR SELECT TO hangar_app
  USING (EXISTS (SELECT FROM sessions s WHERE s.id = session_id));
-- This policy covers only private rooms. A session's room has no members: the policy above makes it visible to whoever
-- can see the session.
CREATE POLICY members ON rooms FOR SELECT TO hangar_app
  USING (session_id IS NULL AND id IN (SELECT current_private_rooms()));
GRANT SELECT ON rooms TO hangar_app;

CREATE POLICY members ON room_members FOR SELECT TO hangar_app USING (room_id IN (SELECT current_private_rooms()));
GRANT SELECT ON room_members TO hangar_app;

CREATE POLICY own ON room_followers FOR SELECT TO hangar_app
  USING (person_id = (SELECT current_person()) AND EXISTS (SELECT FROM rooms r WHERE r.id = room_id));
GRANT SELECT ON room_followers TO hangar_app;

CREATE OR REPLACE FUNCTION follow_room(room uuid, person uuid) RETURNS void LANGUAGE sql AS $$
  INSERT INTO room_followers (person_id, room_id) VALUES (person, room) ON CONFLICT DO NOTHING
$$;

CREATE OR REPLACE VIEW api_rooms WITH (security_invoker) AS
  SELECT r.id, r.position, r.name, r.session_id, r.repository, r.last_event, r.active_at, r.created_at,
    (SELECT to_jsonb(s) FROM api_sessions s WHERE s.id = r.session_id) AS session,
    (SELECT role FROM room_members WHERE room_id = r.id AND person_id = (SELECT current_person())) AS role,
    EXISTS (SELECT FROM sessions WHERE id = r.session_id AND job) AS of_job, coalesce(mark.number, 0) AS read_to,
    (SELECT count(*) FROM (SELECT FROM messages WHERE room_id = r.id AND number > coalesce(mark.number, 0)
      AND author_id IS DISTINCT FROM (SELECT current_person()) AND removed_at IS NULL LIMIT 100) few) AS unread,
    r.archived_at,
    r.session_id IS NULL OR EXISTS (SELECT FROM room_followers WHERE room_id = r.id)
      OR EXISTS (SELECT FROM sessions WHERE id = r.session_id AND person_id = (SELECT current_person())) AS following,
    (SELECT count(*) FROM mentions
      WHERE person_id = (SELECT current_person()) AND room_id = r.id AND number > coalesce(mark.number, 0)) AS unread_mentions,
    coalesce((SELECT ARRAY[agent_or_usual(s.agent, (SELECT agents FROM repositories WHERE name = s.repository))]
      FROM sessions s WHERE s.id = r.session_id), (SELECT agents FROM repositories WHERE name = r.repository), '{}') AS agents
  FROM rooms r LEFT JOIN read_marks mark ON mark.room_id = r.id;
GRANT SELECT ON api_rooms TO hangar_app;

CREATE OR REPLACE VIEW api_members WITH (security_invoker) AS
  SELECT room_id, email, m.role, full_name AS name FROM room_members m JOIN people p ON p.id = m.person_id;
GRANT SELECT ON api_members TO hangar_app;

-- True if the current person may see the room, and null if there is no such room. Functions that run as the owner
-- bypass the policies, and check this instead.
CREATE OR REPLACE FUNCTION sees_room(room uuid) RETURNS boolean LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT CASE WHEN session_id IS NULL THEN id IN (SELECT current_private_rooms()) ELSE sees_session(session_id) END
  FROM rooms WHERE id = room
); END $$;

CREATE OR REPLACE FUNCTION owns_room(room uuid, person uuid) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT EXISTS (SELECT FROM room_members WHERE room_id = room AND person_id = person AND role = 'owner')
$$;

CREATE OR REPLACE FUNCTION archive_refusal(room uuid) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT cause('RoomArchived', 'the room is archived; one of its owners can restore it')
  FROM rooms WHERE id = room AND archived_at IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION app_create_room(title text, repo text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  person uuid := lock_current_person();
  key text := (SELECT access_key(name, identity) FROM repositories WHERE name = repo);
  refusal jsonb := CASE WHEN repo IS NOT NULL AND key IS NULL THEN repository_gone(repo) ELSE no_access(person, ARRAY[key]) END;
  room uuid;
BEGIN
  IF refusal IS NOT NULL THEN
    RETURN refused(refusal);
  END IF;
  INSERT INTO rooms (name, repository) VALUES (title, repo) RETURNING id INTO room;
  INSERT INTO room_members (room_id, person_id, role) VALUES (room, person, 'owner');
  RETURN ok(to_jsonb(room));
END $$;
CALL expose('app_create_room', 'hangar_app');

-- Sets a person's role in a private room. A null role removes them. Owners may change anyone's role, and anyone may
-- leave.
CREATE OR REPLACE FUNCTION app_set_member(room uuid, address text, wanted text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  actor uuid := required_person();
  person uuid;
  old_role text;
BEGIN
  PERFORM lock_person(on_roster(address));
  person := on_roster(address);
  PERFORM FROM rooms WHERE id = room FOR NO KEY UPDATE;
  SELECT role INTO old_role FROM room_members WHERE room_id = room AND person_id = person;
  IF sees_room(room) IS NOT TRUE THEN
    RETURN no_such('room');
  ELSIF room NOT IN (SELECT current_private_rooms()) THEN
    RETURN cause('SessionRoom', 'a session room has no members: it is open to all who may use its repository');
  ELSIF (wanted IS NOT NULL OR person IS DISTINCT FROM actor) AND NOT owns_room(room, actor) THEN
    RETURN cause('NotAnOwner', 'only an owner of the room may manage its members');
  ELSIF wanted IS NULL AND old_role IS NULL THEN
    RETURN no_such('member');
  ELSIF person IS NULL THEN
    RETURN cause('InvalidPerson', not_on_roster(address)->>'message');
  ELSIF wanted IS NOT DISTINCT FROM old_role THEN
    RETURN NULL;
  ELSIF old_role = 'owner' AND NOT EXISTS (
      SELECT FROM room_members WHERE room_id = room AND person_id <> person AND role = 'owner') THEN
    RETURN cause('LastOwner', 'a room needs an owner; make someone else one first');
  END IF;

  DELETE FROM room_members WHERE room_id = room AND person_id = person AND wanted IS NULL;
  DELETE FROM presence WHERE room_id = room AND person_id = person AND wanted IS NULL;
  INSERT INTO room_members (room_id, person_id, role) SELECT room, person, wanted WHERE wanted IS NOT NULL
  ON CONFLICT (room_id, person_id) DO UPDATE SET role = wanted;
  -- What was said before someone joined is not news to them.
  INSERT INTO read_marks (room_id, person_id, number) SELECT id, person, last_event FROM rooms WHERE id = room AND old_role IS NULL
  ON CONFLICT (person_id, room_id) DO UPDATE SET number = excluded.number;
  PERFORM tell(room, format(CASE
    WHEN wanted IS NULL AND person = actor THEN '%s left the room.'
    WHEN wanted IS NULL THEN '%s removed %s.'
    WHEN wanted = 'owner' THEN '%s made %s an owner.'
    WHEN old_role IS NULL THEN '%s added %s.'
    ELSE '%s made %s a member.' END, email_of(actor), address));
  PERFORM emit(room, 'room');
  RETURN NULL;
END $$;
CALL expose('app_set_member', 'hangar_app');

-- Renames a room, or archives or restores a private one. A null leaves that part as it is. The room's messages and the
-- audit log get neither name, so that renaming also gets rid of a name that should not have been used.
CREATE OR REPLACE FUNCTION app_change_room(room uuid, title text, archived boolean) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  actor CONSTANT uuid := required_person();
  r rooms;
BEGIN
  SELECT * INTO r FROM rooms WHERE id = room AND sees_room(id) FOR NO KEY UPDATE;
  IF NOT FOUND THEN
    RETURN no_such('room');
  ELSIF r.session_id IS NULL AND NOT owns_room(room, actor) THEN
    RETURN cause('NotAnOwner', 'only an owner of the room may rename or archive it');
  ELSIF r.session_id IS NOT NULL AND archived THEN
    RETURN cause('SessionRoom', 'only a private room can be archived; close the session instead');
  ELSIF NOT is_admin(actor) AND EXISTS (SELECT FROM sessions WHERE id = r.session_id AND person_id IS DISTINCT FROM actor) THEN
    RETURN cause('NotAnAdmin', 'only an admin may rename a session that is not their own');
  END IF;
  IF title <> r.name THEN
    UPDATE rooms SET name = title WHERE id = room;
    PERFORM tell(room, format('%s renamed the room.', email_of(actor)));
  END IF;
  IF archived <> (r.archived_at IS NOT NULL) THEN
    UPDATE rooms SET archived_at = CASE WHEN archived THEN now() END WHERE id = room;
    PERFORM tell(room, format('%s %s the room.', email_of(actor), CASE WHEN archived THEN 'archived' ELSE 'restored' END));
  END IF;
  PERFORM emit(room, 'room');
  RETURN NULL;
END $$;
CALL expose('app_change_room', 'hangar_app');
