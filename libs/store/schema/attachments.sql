-- Files that people attach to messages, and files that the agent hands back.

-- A file is its uploader's alone until it is sent. After that, whoever sees its message sees it.
CREATE POLICY with_message ON attachments FOR SELECT TO hangar_app USING (is_complete AND CASE
  WHEN message_id IS NULL THEN person_id = (SELECT current_person())
  ELSE EXISTS (SELECT FROM messages m WHERE m.id = message_id) END);
GRANT SELECT ON attachments TO hangar_app;

CREATE POLICY with_attachment ON attachment_chunks FOR SELECT TO hangar_app
  USING (EXISTS (SELECT FROM attachments a WHERE a.id = attachment_id));
GRANT SELECT ON attachment_chunks TO hangar_app;

-- Stores one piece of a file. `chunk` is {id, name, media_type, number, is_last, quota_bytes}. Returns a refusal, or
-- null. A refusal also deletes the earlier pieces.
CREATE OR REPLACE FUNCTION put_chunk(person uuid, dispatch uuid, chunk jsonb, bytes bytea) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  file CONSTANT uuid := (chunk->>'id')::uuid;
  quota CONSTANT bigint := (chunk->'quota_bytes')::bigint;
BEGIN
  IF (chunk->'number')::integer = 0 THEN
    -- This removes an earlier try of the same upload, and the person's uploads that broke off or were never sent.
    DELETE FROM attachments WHERE person_id IS NOT DISTINCT FROM person AND message_id IS NULL
      AND (id = file OR created_at < now() - CASE WHEN is_complete THEN interval '1 day' ELSE interval '1 hour' END);
    INSERT INTO attachments (id, person_id, dispatch_id, name, media_type)
    VALUES (file, person, dispatch, chunk->>'name', chunk->>'media_type') ON CONFLICT DO NOTHING;
  END IF;
  UPDATE attachments SET size = size + length(bytes), is_complete = (chunk->'is_last')::boolean
  WHERE id = file AND NOT is_complete AND (person_id, dispatch_id) IS NOT DISTINCT FROM (person, dispatch);
  IF NOT FOUND THEN
    RETURN cause('InvalidAttachment', 'the upload was interrupted; send the file again');
  ELSIF (SELECT sum(size) FROM attachments WHERE person_id = person OR (person IS NULL AND person_id IS NULL)) > quota THEN
    DELETE FROM attachments WHERE id = file;
    RETURN cause('AttachmentQuota', format('the files of %s would pass the quota of %s MiB; remove some, or ask an admin '
      'to raise server.attachmentQuotaMiB', coalesce(email_of(person), 'work with no person'), quota >> 20));
  END IF;
  INSERT INTO attachment_chunks (attachment_id, number, content) VALUES (file, (chunk->'number')::integer, bytes);
  RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION app_put_chunk(chunk jsonb, bytes bytea) RETURNS jsonb LANGUAGE sql AS $$
  SELECT put_chunk(required_person(), NULL, chunk, bytes)
$$;
CALL expose('app_put_chunk', 'hangar_app');

-- Stores a piece of a file that the agent hands back. After the last piece, the file appears in the room.
CREATE OR REPLACE FUNCTION companion_put_chunk(token bytea, dispatch uuid, chunk jsonb, bytes bytea) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  turn dispatches := claimed_dispatch(token, dispatch);
  file CONSTANT uuid := (chunk->>'id')::uuid;
  refusal jsonb;
BEGIN
  IF turn.phase IS DISTINCT FROM 'Running' THEN
    RETURN not_claimed();
  ELSIF EXISTS (SELECT FROM attachments WHERE id = file AND dispatch_id = turn.id AND is_complete) THEN
    RETURN NULL;
  ELSIF (SELECT count(*) FROM attachments WHERE dispatch_id = turn.id AND is_complete) >= 10 THEN
    RETURN cause('InvalidAttachment', 'a turn may hand back at most 10 files');
  END IF;
  refusal := put_chunk(turn.person_id, turn.id, chunk, bytes);
  IF refusal IS NULL AND (chunk->'is_last')::boolean THEN
    WITH posted AS (
      INSERT INTO messages (room_id, author_kind, body, dispatch_id) VALUES (room_of(turn.session_id), 'agent', '', turn.id)
      RETURNING id)
    UPDATE attachments SET message_id = (SELECT id FROM posted) WHERE id = file;
  END IF;
  RETURN refusal;
END $$;
CALL expose('companion_put_chunk', 'hangar_app');

-- Returns a piece of a file that was given to the sandbox's session, or null if there is no such piece.
CREATE OR REPLACE FUNCTION companion_chunk(token bytea, file uuid, wanted integer) RETURNS bytea LANGUAGE sql STABLE AS $$
  SELECT content FROM attachment_chunks WHERE attachment_id = file AND number = wanted AND EXISTS (
    SELECT FROM sandboxes box JOIN dispatches d USING (session_id)
    WHERE companion_token_hash = token AND ended_at IS NULL AND d.started_at IS NOT NULL AND file = ANY (d.attachments))
$$;
CALL expose('companion_chunk', 'hangar_app');

-- Returns why a person may not send these files, or null if they may. It locks the files, so that each is sent once.
CREATE OR REPLACE FUNCTION attachments_refusal(person uuid, files uuid[]) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
  IF cardinality(files) > 10 THEN
    RETURN cause('InvalidAttachment', 'a message may have at most 10 attachments');
  END IF;
  RETURN (SELECT cause('InvalidAttachment', format('%s is not a file that you uploaded in the last day and have not sent '
      'yet; upload it again', file))
    FROM unnest(files) file WHERE NOT EXISTS (
      SELECT FROM attachments WHERE id = file AND person_id = person AND is_complete AND message_id IS NULL FOR UPDATE)
    LIMIT 1);
END $$;

CREATE OR REPLACE FUNCTION attach(message uuid, files uuid[]) RETURNS void LANGUAGE sql AS $$
  UPDATE attachments SET message_id = message WHERE id = ANY (files)
$$;

-- Posts a message that has files and does not mention the agent. Repeating it changes nothing.
CREATE OR REPLACE FUNCTION app_post(message uuid, room uuid, said text, files uuid[]) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  refusal jsonb := coalesce(attachments_refusal(required_person(), files), archive_refusal(room));
BEGIN
  IF sees_room(room) IS NOT TRUE OR EXISTS (SELECT FROM messages WHERE id = message) THEN
    RETURN NULL;
  ELSIF refusal IS NULL THEN
    INSERT INTO messages (id, room_id, author_kind, author_id, body) VALUES (message, room, 'user', required_person(), said);
    PERFORM attach(message, files);
  END IF;
  RETURN refusal;
END $$;
CALL expose('app_post', 'hangar_app');

-- Removes a file, for its own person or for an admin who can see it.
CREATE OR REPLACE FUNCTION app_remove_attachment(file uuid) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  person CONSTANT uuid := required_person();
  a CONSTANT attachments := (SELECT stored FROM attachments stored WHERE id = file);
  m CONSTANT messages := (SELECT stored FROM messages stored WHERE id = a.message_id);
BEGIN
  IF a.person_id IS DISTINCT FROM person THEN
    IF (sees_room(m.room_id) AND (m.author_kind = 'user' OR sees_dispatch(m.dispatch_id))) IS NOT TRUE THEN
      RETURN no_such('attachment');
    ELSIF NOT is_admin(person) THEN
      RETURN cause('NotAnAdmin', 'only an admin may remove a file that is not their own');
    END IF;
  END IF;
  DELETE FROM attachments WHERE id = file;
  IF m.id IS NOT NULL THEN
    PERFORM audit_person('attachment.removed', jsonb_build_object('attachment', file, 'message', m.id));
    PERFORM emit(m.room_id, 'changed', m.id);
  END IF;
  RETURN NULL;
END $$;
CALL expose('app_remove_attachment', 'hangar_app');

-- Returns a file's name in the agent's folder. It has only characters that are safe in a brief and in a shell.
CREATE OR REPLACE FUNCTION agent_path(a attachments) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT left(a.id::text, 8) || '-' || right(regexp_replace(a.name, '[^A-Za-z0-9._-]+', '_', 'g'), 100)
$$;

CREATE OR REPLACE FUNCTION agent_file(a attachments, is_new boolean) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT jsonb_build_object('id', a.id, 'name', a.name, 'size', a.size, 'media_type', a.media_type,
    'path', agent_path(a), 'is_new', is_new)
$$;

-- Lists a turn's files and those of the session's earlier turns, newest first.
CREATE OR REPLACE FUNCTION files_of_turn(turn dispatches) RETURNS jsonb[] LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN ARRAY(
  SELECT agent_file(a, a.id = ANY (turn.attachments) AND m.delivery IS DISTINCT FROM 'sent')
  FROM attachments a JOIN messages m ON m.id = a.message_id
  WHERE a.id = ANY (ARRAY(SELECT unnest(attachments) FROM dispatches
    WHERE session_id = turn.session_id AND (id = turn.id OR started_at IS NOT NULL)))
  ORDER BY a.position DESC LIMIT 100
); END $$;

-- Returns the part of a brief that names these files and who sent each. It is empty if there are none.
CREATE OR REPLACE FUNCTION files_note(files uuid[]) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT coalesce(E'\n\nNote from Hangar: these files are in your attachments folder: '
    || string_agg(format('%s (from %s)', agent_path(a), email_of(person_id)), ', ' ORDER BY position), '')
  FROM attachments a WHERE id = ANY (files)
$$;

-- Returns the files of the room's recent messages that the session has not had yet. A command such as /compact may not
-- reach the model, so the files that it got still count as new.
CREATE OR REPLACE FUNCTION files_said_before(request messages, s sessions) RETURNS uuid[] LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    SELECT a.id FROM (SELECT * FROM messages WHERE room_id = request.room_id AND number < request.number
      AND author_kind = 'user' ORDER BY number DESC LIMIT 20) m JOIN attachments a ON a.message_id = m.id
    WHERE m.dispatch_id IS NULL AND asker_refusal(s, m.author_id) IS NULL AND NOT EXISTS (
      SELECT FROM dispatches d WHERE session_id = s.id AND a.id = ANY (d.attachments)
        AND phase IN ('Queued', 'Running', 'Succeeded') AND NOT options @> '{"is_command": true}')
    ORDER BY a.position DESC LIMIT 10);
END $$;
