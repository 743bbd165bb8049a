-- What is said in rooms, and each room's stream of events.

CREATE FUNCTION keep_kind_of_room() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  RAISE 'a private room never becomes a session room, and a session room keeps its session';
END $$;
CREATE TRIGGER keep_kind BEFORE UPDATE OF session_id ON rooms FOR EACH ROW EXECUTE FUNCTION keep_kind_of_room();

CREATE TABLE room_members (
  room_id uuid NOT NULL REFERENCES rooms,
  person_id uuid NOT NULL REFERENCES people,
  role text NOT NULL CHECK (role IN ('owner', 'member')),
  joined_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  PRIMARY KEY (room_id, person_id)
);
CREATE INDEX ON room_members (person_id);
CALL secure('room_members');

CREATE TABLE messages (
  id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
  position bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
  room_id uuid NOT NULL REFERENCES rooms,
  -- That of its event, so it is the order in which the room's messages were committed.
  number bigint NOT NULL,
  author_kind text NOT NULL CHECK (author_kind IN ('user', 'agent', 'system')),
  -- Null also for a request with no person.
  author_id uuid REFERENCES people CHECK (author_id IS NULL OR author_kind = 'user'),
  body text NOT NULL,
  -- The dispatch that it asked for, or tells of.
  dispatch_id uuid REFERENCES dispatches,
  created_at timestamptz NOT NULL DEFAULT now(),
  UNIQUE (room_id, number)
);
CALL secure('messages');

-- Split at punctuation, so that `login` finds `src/login.rs`.
CREATE FUNCTION words(body text) RETURNS tsvector LANGUAGE sql IMMUTABLE AS $$
  SELECT to_tsvector('simple', regexp_replace(body, '[[:punct:]]+', ' ', 'g'))
$$;
CREATE INDEX ON messages USING gin (words(body));
-- Whoever inserts a message also computes its index entry.
GRANT EXECUTE ON FUNCTION words TO hangar_app;

CREATE TABLE reactions (
  message_id uuid NOT NULL REFERENCES messages ON DELETE CASCADE,
  person_id uuid NOT NULL REFERENCES people,
  emoji text NOT NULL,
  at timestamptz NOT NULL DEFAULT clock_timestamp(),
  PRIMARY KEY (message_id, person_id, emoji)
);
CALL secure('reactions');

CREATE TABLE read_marks (
  room_id uuid NOT NULL REFERENCES rooms,
  person_id uuid NOT NULL REFERENCES people,
  number bigint NOT NULL,
  PRIMARY KEY (person_id, room_id)
);
CALL secure('read_marks');

-- A row for each open event stream, and one with the nil id for someone who is typing.
-- They lapse, so a server that dies leaves no one present.
CREATE UNLOGGED TABLE presence (
  room_id uuid NOT NULL REFERENCES rooms,
  person_id uuid NOT NULL REFERENCES people,
  stream_id uuid NOT NULL,
  typing boolean GENERATED ALWAYS AS (stream_id = '00000000-0000-0000-0000-000000000000') STORED,
  until timestamptz NOT NULL,
  PRIMARY KEY (room_id, person_id, stream_id)
);
CALL secure('presence');

-- Says only what changed. A reader looks the rest up, under its own policies.
CREATE TABLE room_events (
  room_id uuid NOT NULL REFERENCES rooms,
  number bigint NOT NULL,
  kind text NOT NULL CHECK (kind IN ('message', 'reactions', 'dispatch', 'console', 'setup', 'room')),
  -- The message, the dispatch or the session.
  subject uuid,
  console_number integer,
  at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (room_id, number)
);
CALL secure('room_events');

-- Has the streams of a room, or of a person, look again.
CREATE FUNCTION wake_streams(room_or_person uuid) RETURNS void LANGUAGE sql AS $$
  SELECT pg_notify('hangar_stream', room_or_person::text)
$$;

-- A serial would let number 2 commit before number 1, and a reader skip it. The room's row lock does not.
CREATE FUNCTION emit(room uuid, what text, about uuid DEFAULT NULL, console integer DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
  given bigint;
BEGIN
  PERFORM wake_streams(room);
  WITH drawn AS (
    UPDATE rooms SET last_event = last_event + 1, active_at = CASE WHEN what = 'message' THEN now() ELSE active_at END
    WHERE id = room RETURNING last_event)
  INSERT INTO room_events SELECT room, last_event, what, about, console FROM drawn RETURNING number INTO given;
  RETURN given;
END $$;

CREATE FUNCTION room_of(session uuid) RETURNS uuid LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT coalesce((SELECT id FROM rooms WHERE session_id = session), (SELECT private_room FROM sessions WHERE id = session))
); END $$;

CREATE FUNCTION tell(room uuid, notice text, dispatch uuid DEFAULT NULL) RETURNS void LANGUAGE sql AS $$
  INSERT INTO messages (room_id, author_kind, body, dispatch_id) VALUES (room, 'system', notice, dispatch)
$$;

-- The next three fire for hangar_app's own statements, and so need the owner's rights.
CREATE FUNCTION on_message() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
  NEW.number := emit(NEW.room_id, 'message', NEW.id);
  DELETE FROM presence WHERE room_id = NEW.room_id AND person_id = NEW.author_id AND typing;
  RETURN NEW;
END $$;
CREATE TRIGGER emit BEFORE INSERT ON messages FOR EACH ROW EXECUTE FUNCTION on_message();

CREATE FUNCTION on_reaction() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
  PERFORM emit(room_id, 'reactions', id) FROM messages WHERE id = coalesce(NEW.message_id, OLD.message_id);
  RETURN NULL;
END $$;
CREATE TRIGGER emit AFTER INSERT OR DELETE ON reactions FOR EACH ROW EXECUTE FUNCTION on_reaction();

-- Wakes the room only if someone came or went: a renewal, or a second tab, changes nothing.
CREATE FUNCTION on_presence() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
DECLARE
  seat presence := CASE WHEN TG_OP = 'DELETE' THEN OLD ELSE NEW END;
BEGIN
  IF TG_OP = 'INSERT' THEN
    DELETE FROM presence WHERE ctid IN (
      SELECT ctid FROM presence WHERE room_id = seat.room_id AND until < now() FOR UPDATE SKIP LOCKED);
  END IF;
  PERFORM wake_streams(seat.room_id) WHERE (TG_OP <> 'UPDATE' OR OLD.until < now()) AND NOT EXISTS (
    SELECT FROM presence WHERE (room_id, person_id, typing) = (seat.room_id, seat.person_id, seat.typing)
      AND stream_id <> seat.stream_id AND until > now());
  RETURN NULL;
END $$;
CREATE TRIGGER wake AFTER INSERT OR UPDATE OR DELETE ON presence FOR EACH ROW EXECUTE FUNCTION on_presence();

CREATE FUNCTION on_console_event() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM emit(room_of(session_id), 'console', id, NEW.number) FROM dispatches WHERE id = NEW.dispatch_id;
  RETURN NULL;
END $$;
CREATE TRIGGER emit AFTER INSERT ON console_events FOR EACH ROW EXECUTE FUNCTION on_console_event();

-- Whichever door a dispatch came through, its request and its end show in the room.
CREATE FUNCTION on_dispatch() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
  room uuid := room_of(NEW.session_id);
BEGIN
  IF TG_OP = 'INSERT' THEN
    INSERT INTO messages (id, room_id, author_kind, author_id, body, dispatch_id)
    VALUES (NEW.message_id, room, 'user', NEW.person_id, NEW.prompt, NEW.id);
  ELSIF NEW.phase <> OLD.phase THEN
    -- The reply of an AgentError is the error, which its cause repeats.
    INSERT INTO messages (room_id, author_kind, body, dispatch_id)
    SELECT room, 'agent', NEW.reply, NEW.id WHERE NEW.reply <> '' AND NEW.cause->>'reason' <> 'AgentError';
    PERFORM tell(room, concat('The turn failed: ', NEW.cause->>'message'), NEW.id)
    WHERE NEW.phase = 'Failed' AND NEW.id <> NEW.session_id;
  END IF;
  PERFORM emit(room, 'dispatch', NEW.id);
  PERFORM emit(room, 'room');
  RETURN NULL;
END $$;
CREATE TRIGGER emit AFTER INSERT OR UPDATE OF phase, cause, cancel_requested, outside_change ON dispatches
  FOR EACH ROW EXECUTE FUNCTION on_dispatch();

CREATE FUNCTION on_sandbox() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM emit(room_of(NEW.session_id), 'room');
  RETURN NULL;
END $$;
CREATE TRIGGER emit AFTER INSERT OR UPDATE OF session_id, ready_at, ended_at ON sandboxes
  FOR EACH ROW WHEN (NEW.session_id IS NOT NULL) EXECUTE FUNCTION on_sandbox();

CREATE FUNCTION on_setup_output() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM emit(room_of(NEW.session_id), 'setup', NEW.session_id);
  RETURN NULL;
END $$;
CREATE TRIGGER emit_setup AFTER UPDATE OF setup_output ON sandboxes FOR EACH ROW
  WHEN (NEW.session_id IS NOT NULL AND NEW.setup_output IS DISTINCT FROM OLD.setup_output)
  EXECUTE FUNCTION on_setup_output();

CREATE FUNCTION on_session() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM tell(room_of(NEW.id), concat('The session has ended: ', NEW.cause->>'message'))
  WHERE NEW.state <> OLD.state AND NOT NEW.job;
  PERFORM emit(room_of(NEW.id), 'room');
  RETURN NULL;
END $$;
CREATE TRIGGER emit AFTER UPDATE OF state, reads, trouble, pull_request ON sessions FOR EACH ROW EXECUTE FUNCTION on_session();
