-- Each room's numbered stream of events, and who is present in it.

-- Wakes the event streams of a room, or of a person, so that they read the database again.
CREATE OR REPLACE FUNCTION wake_streams(room_or_person uuid) RETURNS void LANGUAGE sql AS $$
  SELECT pg_notify('hangar_stream', room_or_person::text)
$$;

-- Adds an event to a room's stream and returns its number, which is assigned under the room's row lock. With a
-- sequence, number 2 could commit before number 1, and a reader would then skip an event.
CREATE OR REPLACE FUNCTION emit(room uuid, what text, about uuid DEFAULT NULL, console integer DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
  event_number bigint;
BEGIN
  PERFORM wake_streams(room);
  WITH drawn AS (
    UPDATE rooms SET last_event = last_event + 1, active_at = CASE WHEN what = 'message' THEN now() ELSE active_at END
    WHERE id = room RETURNING last_event)
  INSERT INTO room_events (room_id, number, kind, subject, console_number)
  SELECT room, last_event, what, about, console FROM drawn RETURNING number INTO event_number;
  RETURN event_number;
END $$;

-- The next three trigger functions fire on statements that hangar_app runs directly, so they are SECURITY DEFINER to
-- get the owner's rights.
CREATE OR REPLACE FUNCTION on_message() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
  NEW.number := emit(NEW.room_id, 'message', NEW.id);
  DELETE FROM presence WHERE room_id = NEW.room_id AND person_id = NEW.author_id AND typing;
  PERFORM follow_room(NEW.room_id, NEW.author_id) WHERE NEW.author_id IS NOT NULL;
  RETURN NEW;
END $$;
CREATE TRIGGER emit BEFORE INSERT ON messages FOR EACH ROW EXECUTE FUNCTION on_message();

CREATE OR REPLACE FUNCTION on_reaction() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
  PERFORM emit(room_id, 'reactions', id) FROM messages WHERE id = coalesce(NEW.message_id, OLD.message_id);
  RETURN NULL;
END $$;
CREATE TRIGGER emit AFTER INSERT OR DELETE ON reactions FOR EACH ROW EXECUTE FUNCTION on_reaction();

-- Wakes the room's streams only if someone arrived or left, or started or stopped typing. Renewing a presence, or
-- opening a second tab, changes nothing that others see.
CREATE OR REPLACE FUNCTION on_presence() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
DECLARE
  changed presence := CASE WHEN TG_OP = 'DELETE' THEN OLD ELSE NEW END;
BEGIN
  IF TG_OP = 'INSERT' THEN
    DELETE FROM presence WHERE ctid IN (
      SELECT ctid FROM presence WHERE room_id = changed.room_id AND until < now() FOR UPDATE SKIP LOCKED);
  END IF;
  PERFORM wake_streams(changed.room_id) WHERE (TG_OP <> 'UPDATE' OR OLD.until < now()) AND NOT EXISTS (
    SELECT FROM presence WHERE (room_id, person_id, typing) = (changed.room_id, changed.person_id, changed.typing)
      AND stream_id <> changed.stream_id AND until > now());
  RETURN NULL;
END $$;
CREATE TRIGGER wake AFTER INSERT OR UPDATE OR DELETE ON presence FOR EACH ROW EXECUTE FUNCTION on_presence();

CREATE OR REPLACE FUNCTION on_console_event() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM emit(room_of(session_id), 'console', id, NEW.number) FROM dispatches WHERE id = NEW.dispatch_id;
  RETURN NULL;
END $$;
CREATE TRIGGER emit AFTER INSERT ON console_events FOR EACH ROW EXECUTE FUNCTION on_console_event();

-- Shows a dispatch's request and its result in the room, whether it came from the web, from Kubernetes or from a forge.
CREATE OR REPLACE FUNCTION on_dispatch() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
  room uuid := room_of(NEW.session_id);
BEGIN
  IF TG_OP = 'INSERT' THEN
    -- Steering that became a turn of its own is in the room already.
    INSERT INTO messages (id, room_id, author_kind, author_id, body, dispatch_id)
    SELECT NEW.message_id, room, 'user', NEW.person_id, NEW.prompt, NEW.id WHERE NOT NEW.options ? 'is_requeued';
  ELSIF NEW.phase <> OLD.phase THEN
    -- After an AgentError the reply is just the error. It is not posted, because the failure's message repeats it.
    INSERT INTO messages (room_id, author_kind, body, dispatch_id)
    SELECT room, 'agent', NEW.reply, NEW.id WHERE NEW.reply <> '' AND NEW.cause->>'reason' <> 'AgentError';
    PERFORM tell(room, concat('The turn failed: ', NEW.cause->>'message'), NEW.id)
    WHERE NEW.phase = 'Failed' AND NEW.id <> NEW.session_id;
  END IF;
  PERFORM emit(room, 'dispatch', NEW.id);
  PERFORM emit(room, 'room');
  RETURN NULL;
END $$;
CREATE TRIGGER emit AFTER INSERT OR UPDATE OF phase, cause, cancel_requested, outside_change, question ON dispatches
  FOR EACH ROW EXECUTE FUNCTION on_dispatch();

CREATE OR REPLACE FUNCTION on_sandbox() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM emit(room_of(NEW.session_id), 'room');
  RETURN NULL;
END $$;
CREATE TRIGGER emit AFTER INSERT OR UPDATE OF session_id, ready_at, ended_at ON sandboxes
  FOR EACH ROW WHEN (NEW.session_id IS NOT NULL) EXECUTE FUNCTION on_sandbox();

CREATE OR REPLACE FUNCTION on_setup_output() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM emit(room_of(NEW.session_id), 'setup', NEW.session_id);
  RETURN NULL;
END $$;
CREATE TRIGGER emit_setup AFTER UPDATE OF setup_output ON sandboxes FOR EACH ROW
  WHEN (NEW.session_id IS NOT NULL AND NEW.setup_output IS DISTINCT FROM OLD.setup_output)
  EXECUTE FUNCTION on_setup_output();

CREATE OR REPLACE FUNCTION on_session() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM tell(room_of(NEW.id), concat('The session has ended: ', NEW.cause->>'message'))
  WHERE NEW.state <> OLD.state AND NOT NEW.job;
  PERFORM emit(room_of(NEW.id), 'room');
  RETURN NULL;
END $$;
CREATE TRIGGER emit AFTER UPDATE OF state, reads, trouble, pull_request, changes, unpushed, diff, continued_in ON sessions
  FOR EACH ROW EXECUTE FUNCTION on_session();

CREATE POLICY with_room ON room_events FOR SELECT TO hangar_app USING (EXISTS (SELECT FROM rooms r WHERE r.id = room_id));
GRANT SELECT ON room_events TO hangar_app;

CREATE POLICY with_room ON presence FOR SELECT TO hangar_app USING (EXISTS (SELECT FROM rooms r WHERE r.id = room_id));
CREATE POLICY own ON presence TO hangar_app
  USING (person_id = (SELECT current_person()) AND EXISTS (SELECT FROM rooms r WHERE r.id = room_id));
GRANT SELECT ON presence TO hangar_app;
GRANT INSERT, UPDATE (until), DELETE ON presence TO hangar_app;

-- `event` is null once the retention sweep has deleted the row that the event refers to.
CREATE OR REPLACE VIEW api_room_events WITH (security_invoker) AS
  SELECT e.room_id, e.number, CASE
    WHEN kind IN ('message', 'reactions', 'changed') THEN (SELECT jsonb_build_object(kind, m) FROM api_messages m WHERE id = subject)
    WHEN kind = 'dispatch' THEN (SELECT jsonb_build_object(kind, d) FROM api_dispatches d WHERE id = subject)
    WHEN kind = 'setup' THEN (SELECT jsonb_build_object(kind, s) FROM api_setups s WHERE session_id = subject)
    WHEN kind = 'room' THEN (SELECT jsonb_build_object(kind, r) FROM api_rooms r WHERE id = e.room_id)
    WHEN kind = 'console' THEN
      (SELECT jsonb_build_object(kind, c) FROM console_events c WHERE dispatch_id = subject AND number = console_number)
    END AS event
  FROM room_events e;
GRANT SELECT ON api_room_events TO hangar_app;

-- Returns the zero-based indexes of the tokens whose people see exactly what the current person sees in this room, so
-- that their streams can share one read.
-- Keep this in step with every policy that api_room_events relies on. Those policies depend only on a person's barred
-- access keys and on room membership.
CREATE OR REPLACE FUNCTION app_same_view(room uuid, tokens bytea[], personal boolean[]) RETURNS bigint[] LANGUAGE sql STABLE AS $$
  SELECT ARRAY(SELECT place - 1 FROM unnest(tokens, personal) WITH ORDINALITY proof (token, is_personal, place)
    JOIN people p ON p.id = (SELECT token_holder(token, is_personal))
    WHERE (SELECT sees_room(room)) AND p.role IS NOT NULL AND barred(p.id) = (SELECT current_barred())
      AND ((SELECT session_id FROM rooms WHERE id = room) IS NOT NULL
        OR p.id IN (SELECT person_id FROM room_members WHERE room_id = room))
    ORDER BY place)
$$;
CALL expose('app_same_view', 'hangar_app');
