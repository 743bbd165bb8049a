-- Checkpoints: storing them, and keeping a closed session's unpushed work for the person whose work it is.

CREATE OR REPLACE FUNCTION companion_save_checkpoint(token bytea, saved bytea) RETURNS void LANGUAGE sql AS $$
  INSERT INTO checkpoints (session_id, content)
  SELECT session_id, saved FROM lock_sandbox(token) WHERE ready_at IS NOT NULL
  ON CONFLICT (session_id) DO UPDATE SET content = saved, saved_at = now()
$$;
CALL expose('companion_save_checkpoint', 'hangar_app');

-- Returns a checkpoint without its conversation, or null if it holds no unpushed work. A checkpoint is a line of JSON,
-- then the transcript, and then a git bundle.
CREATE OR REPLACE FUNCTION work_only(content bytea) RETURNS bytea LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
  header_bytes CONSTANT integer := position('\x0a' IN substring(content FOR 4096));
  header jsonb;
BEGIN
  header := convert_from(substring(content FOR header_bytes), 'UTF8')::jsonb;
  IF header->>'unsaved' IS NULL THEN
    RETURN NULL;
  END IF;
  RETURN convert_to((header - 'agent' || '{"version": 1, "project": null, "transcript_bytes": 0}')::text || E'\n', 'UTF8')
    || substring(content FROM header_bytes + (header->>'transcript_bytes')::integer + 1);
EXCEPTION WHEN data_exception THEN
  RETURN NULL;
END $$;

-- Returns a checkpoint's gzipped transcript, or null if it has none.
CREATE OR REPLACE FUNCTION transcript_in(content bytea) RETURNS bytea LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
  header_bytes CONSTANT integer := position('\x0a' IN substring(content FOR 4096));
BEGIN
  RETURN nullif(substring(content FROM header_bytes + 1
    FOR (convert_from(substring(content FOR header_bytes), 'UTF8')::jsonb->>'transcript_bytes')::integer), '');
EXCEPTION WHEN data_exception THEN
  RETURN NULL;
END $$;

-- Stores `content` as a closed session's checkpoint if it holds unpushed work, and otherwise deletes the checkpoint.
-- Returns true if there is such work.
CREATE OR REPLACE FUNCTION keep_unpushed_work(session uuid, saved bytea) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  work CONSTANT bytea := work_only(saved);
BEGIN
  DELETE FROM checkpoints WHERE session_id = session;
  INSERT INTO checkpoints (session_id, content) SELECT session, work WHERE work IS NOT NULL;
  RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION tell_of_kept_work(s sessions) RETURNS void LANGUAGE sql AS $$
  SELECT tell(room_of(s.id), format('Hangar has kept the work that was not pushed. It comes back when %s opens a session '
    'in a sandbox on the branch %s, for as long as this install keeps consoles.', email_of(s.person_id), s.branch))
  WHERE NOT s.job AND s.person_id IS NOT NULL
$$;

-- Returns the id of the session whose ended sandbox may still store its final checkpoint with this token.
CREATE OR REPLACE FUNCTION companion_final_saver(token bytea) RETURNS uuid LANGUAGE sql STABLE AS $$
  SELECT session_id FROM sandboxes WHERE companion_token_hash = token AND saves_until > now()
$$;
CALL expose('companion_final_saver', 'hangar_app');

-- Stores the final checkpoint of a session that was closed in the middle of a turn. If `saved` is empty, the companion
-- could not make one, and the last one stays.
CREATE OR REPLACE FUNCTION companion_save_final_checkpoint(token bytea, saved bytea) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  s sessions := lock_session(companion_final_saver(token));
BEGIN
  UPDATE sandboxes SET saves_until = NULL WHERE companion_token_hash = token AND saves_until > now();
  IF NOT FOUND THEN
    RETURN;
  ELSIF saved <> '' THEN
    PERFORM keep_unpushed_work(s.id, saved);
  END IF;
  PERFORM tell_of_kept_work(s) FROM checkpoints WHERE session_id = s.id;
  PERFORM announce_session(session_id) FROM holds WHERE repository_identity = s.repository_identity AND branch = s.branch;
END $$;
CALL expose('companion_save_final_checkpoint', 'hangar_app');

-- Lists a person's closed sessions on a branch that have left unpushed work, or may be about to. A job's work may have
-- failed its check, so it comes back only when someone asks to continue that job.
CREATE OR REPLACE FUNCTION with_kept_work(repo text, name text, person uuid) RETURNS SETOF sessions LANGUAGE sql STABLE AS $$
  SELECT * FROM sessions s WHERE repository_identity = repo AND branch = name AND person_id = person AND state = 'closed'
    AND NOT job AND (EXISTS (SELECT FROM checkpoints WHERE session_id = s.id)
      OR EXISTS (SELECT FROM sandboxes WHERE session_id = s.id AND saves_until > now()))
$$;

-- Gives a new session the work that its own person last left unpushed on its branch. That work may hold what the earlier
-- session fetched through alsoRead, so the new one gets the same restrictions.
CREATE OR REPLACE FUNCTION inherit_work(s sessions) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  earlier sessions := (SELECT kept FROM with_kept_work(s.repository_identity, starting_branch(s), s.person_id) kept
    WHERE no_access(s.person_id, reads) IS NULL ORDER BY closed_at DESC LIMIT 1);
BEGIN
  UPDATE checkpoints SET session_id = s.id WHERE session_id = earlier.id;
  UPDATE sessions SET reads = ARRAY(SELECT DISTINCT unnest(s.reads || earlier.reads))
  WHERE id = s.id AND FOUND AND NOT earlier.reads <@ s.reads;
END $$;

CREATE OR REPLACE FUNCTION companion_checkpoint(token bytea) RETURNS bytea LANGUAGE plpgsql AS $$
DECLARE
  box sandboxes := (SELECT b FROM sandboxes b WHERE companion_token_hash = token AND ended_at IS NULL AND isolation IS NOT NULL);
  s sessions := (SELECT mine FROM sessions mine WHERE id = box.session_id);
BEGIN
  -- The sandbox is read again under the lock, since the session may have closed meanwhile.
  IF NOT s.job AND NOT EXISTS (SELECT FROM checkpoints WHERE session_id = s.id)
    AND EXISTS (SELECT FROM with_kept_work(s.repository_identity, starting_branch(s), s.person_id)) THEN
    PERFORM inherit_work(s) FROM lock_sandbox(token) live WHERE live.id IS NOT NULL;
  END IF;
  RETURN (SELECT content FROM checkpoints WHERE session_id = s.id);
END $$;
CALL expose('companion_checkpoint', 'hangar_app');
