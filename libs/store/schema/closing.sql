-- Closing a session at a person's request, which first lets its sandbox save its work.

-- True if the sandbox is running a turn, and its companion can save that turn's work when the session is closed.
CREATE OR REPLACE FUNCTION can_save_on_close(box sandboxes) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT box.ended_at IS NULL AND coalesce('save-on-close' = ANY (box.abilities), false)
    AND (running_dispatch(box)).id IS NOT NULL
$$;

-- True if some of the session's work exists only on its sandbox's disk.
CREATE OR REPLACE FUNCTION has_work_only_on_disk(session uuid) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT EXISTS (SELECT FROM sandboxes WHERE session_id = session AND ended_at IS NULL AND holds_work)
$$;

-- Closes a session. If a turn is running, this only cancels it, and the session closes when that turn has ended. The
-- session holds its branch until then, so that the turn can push. In the same way, an idle session with work that only
-- its disk has closes when its pod has ended, since a companion that is told to stop tries one more push.
CREATE OR REPLACE FUNCTION ask_to_close(session uuid, actor uuid, why jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  s sessions := lock_session(session);
BEGIN
  IF s.job OR NOT (has_work_only_on_disk(s.id)
    OR EXISTS (SELECT FROM sandboxes box WHERE session_id = s.id AND can_save_on_close(box))) THEN
    PERFORM close_session(s.id, actor, why);
  ELSIF s.closing IS NULL THEN
    UPDATE sessions SET closing = jsonb_build_object('actor', actor, 'cause', why, 'at', now()) WHERE id = s.id;
    PERFORM end_dispatches(s.id, ARRAY['Queued'], 'Cancelled', why);
    PERFORM cancel_dispatch(id) FROM dispatches WHERE session_id = s.id AND finished_at IS NULL;
    PERFORM tell(room_of(s.id), 'The session is closing. It first saves its work.');
  END IF;
END $$;

-- Does nothing unless someone has asked to close the session.
CREATE OR REPLACE FUNCTION finish_closing(session uuid) RETURNS void LANGUAGE sql AS $$
  SELECT close_session(id, (closing->>'actor')::uuid, closing->'cause') FROM sessions
  WHERE id = session AND closing IS NOT NULL AND state = 'open'
$$;

-- Closes the sessions whose turns have had their time to save. That is the grace period of a deleted pod.
CREATE OR REPLACE FUNCTION operator_finish_closing() RETURNS void LANGUAGE sql AS $$
  -- Skipping locked sessions avoids a deadlock with a transaction that closes several. The next sweep gets them.
  SELECT finish_closing(id) FROM (SELECT id FROM sessions
    WHERE closing IS NOT NULL AND state = 'open' AND (closing->>'at')::timestamptz < now() - interval '60 seconds'
    FOR NO KEY UPDATE SKIP LOCKED) overdue
$$;
CALL expose('operator_finish_closing', 'hangar_operator');
