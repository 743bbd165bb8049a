-- Mentions of people.

CREATE POLICY with_message ON mentions FOR SELECT TO hangar_app USING (EXISTS (SELECT FROM messages m WHERE m.id = message_id));
GRANT SELECT ON mentions TO hangar_app;

-- Lists the people who may read a room. `handle` is what follows the @ in a mention: the part of the address before its
-- own @ if that names no one else on the roster, and otherwise the whole address.
CREATE OR REPLACE FUNCTION readers_of(room uuid) RETURNS TABLE (id uuid, email text, full_name text, handle text)
LANGUAGE sql STABLE AS $$
  WITH roster AS (
    SELECT p.*, local_part, count(*) OVER (PARTITION BY local_part) = 1
      AND local_part NOT IN ('claude', 'codex', 'agent') AS is_unique
    FROM people p, split_part(p.email, '@', 1) local_part WHERE role IS NOT NULL)
  SELECT p.id, p.email, p.full_name, CASE WHEN is_unique THEN local_part ELSE p.email END
  FROM roster p, rooms r LEFT JOIN sessions s ON s.id = r.session_id
  WHERE r.id = room AND CASE WHEN s.id IS NULL THEN p.id IN (SELECT person_id FROM room_members WHERE room_id = room)
    ELSE NOT EXISTS (SELECT FROM access_lists list
      WHERE list.key = ANY (s.reads) AND NOT (p.email = ANY (list.people) OR p.groups && list.groups)) END
$$;

-- Lists up to 20 of a room's readers whose address or name contains `part`.
CREATE OR REPLACE FUNCTION app_room_people(room uuid, part text) RETURNS SETOF jsonb LANGUAGE sql STABLE AS $$
  SELECT jsonb_build_object('email', email, 'name', full_name, 'handle', handle) FROM readers_of(room)
  WHERE sees_room(room) AND strpos(folded(concat_ws(' ', email, full_name)), folded(part)) > 0
  ORDER BY starts_with(email, folded(part)) DESC, email LIMIT 20
$$;
CALL expose('app_room_people', 'hangar_app');

-- Sets whom one of the current person's messages mentions. A handle that names no reader of the room is ignored.
CREATE OR REPLACE FUNCTION app_note_mentions(message uuid, handles text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  m messages;
  named uuid[];
BEGIN
  -- The room's lock keeps the message from being removed meanwhile.
  PERFORM FROM rooms WHERE id = (SELECT room_id FROM messages WHERE id = message) AND sees_room(id) FOR NO KEY UPDATE;
  SELECT * INTO m FROM messages WHERE FOUND AND id = message AND author_id = required_person() AND removed_at IS NULL;
  named := ARRAY(SELECT id FROM readers_of(m.room_id) WHERE ARRAY[email, handle] && handles AND id <> m.author_id ORDER BY id);
  IF m.id IS NULL OR named = ARRAY(SELECT person_id FROM mentions WHERE message_id = m.id ORDER BY person_id) THEN
    RETURN;
  END IF;
  DELETE FROM mentions WHERE message_id = m.id;
  INSERT INTO mentions (message_id, person_id, room_id, number) SELECT m.id, unnest(named), m.room_id, m.number;
  PERFORM follow_room(m.room_id, unnest(named));
  PERFORM emit(m.room_id, 'changed', m.id);
END $$;
CALL expose('app_note_mentions', 'hangar_app');
