-- Telling the room, and the agent at its next turn, where a session's work is.

-- Adds a note to the session's next brief. `note` must be one line that cannot pass for a request.
CREATE OR REPLACE FUNCTION note_for_agent(session uuid, note text) RETURNS void LANGUAGE sql AS $$
  UPDATE sessions SET agent_notes = agent_notes[greatest(1, cardinality(agent_notes) - 8):] || note
  WHERE id = session AND note <> ALL (agent_notes)
$$;

-- Appends the waiting notes to a turn's stored brief, so that people can see all that the agent got. Returns the brief.
CREATE OR REPLACE FUNCTION brief_with_notes(turn dispatches) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  notes CONSTANT text[] := (SELECT agent_notes FROM sessions WHERE id = turn.session_id);
BEGIN
  IF notes <> '{}' THEN
    UPDATE sessions SET agent_notes = '{}' WHERE id = turn.session_id;
    UPDATE dispatches SET brief = array_to_string(brief || notes, E'\n\nNote from Hangar: ') WHERE id = turn.id
    RETURNING * INTO turn;
  END IF;
  RETURN turn.brief;
END $$;

CREATE OR REPLACE FUNCTION post_notice(session uuid, notice text, dispatch uuid) RETURNS void LANGUAGE sql AS $$
  -- A notice that starts with a branch or a path keeps that name's letter case.
  SELECT tell(room_of(session), CASE WHEN notice ~ '^[a-z]+[ :]' AND split_part(notice, ' ', 1) NOT IN (branch, base_branch)
    THEN upper(left(notice, 1)) || substr(notice, 2) ELSE notice END, dispatch) FROM sessions WHERE id = session;
  SELECT note_for_agent(session, notice);
$$;

-- A job's notice is tied to its dispatch, so that in a private room only those who may see the job see it.
CREATE OR REPLACE FUNCTION companion_notice(token bytea, notice text) RETURNS void LANGUAGE sql AS $$
  SELECT post_notice(s.id, notice, CASE WHEN s.job THEN s.id END)
  FROM lock_sandbox(token) box JOIN sessions s ON s.id = box.session_id WHERE box.isolation IS NOT NULL
$$;
CALL expose('companion_notice', 'hangar_app');

-- Stores a report's `changes` and `unpushed`. A job from a private room stores neither, since sessions are visible
-- outside that room.
CREATE OR REPLACE FUNCTION note_work(s sessions, report jsonb) RETURNS void LANGUAGE sql AS $$
  UPDATE sessions SET changes = coalesce(nullif(report->'changes', 'null'), changes), unpushed = nullif(report->'unpushed', 'null')
  WHERE id = s.id AND private_room IS NULL
    AND (report->'changes' NOT IN ('null', coalesce(changes, 'null')) OR nullif(report->'unpushed', 'null') IS DISTINCT FROM unpushed)
$$;

-- Records that the work of a finished turn has reached the branch after all. The turn's phase stays as it was reported.
CREATE OR REPLACE FUNCTION companion_late_save(token bytea, dispatch uuid, report jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  box sandboxes := lock_sandbox(token);
  s sessions := lock_session(box.session_id);
  own_turn uuid := (SELECT id FROM dispatches WHERE id = dispatch AND session_id = s.id AND finished_at IS NOT NULL);
BEGIN
  IF box.ready_at IS NULL THEN
    RETURN;
  END IF;
  PERFORM note_work(s, report);
  IF (report->'has_pushed')::boolean AND report->>'commit' ~ '^[0-9a-f]{40,64}$' THEN
    PERFORM note_reported_push(box, own_turn, report->>'commit') WHERE box.isolation = 'local' OR (repository_of(s)).direct;
    UPDATE dispatches SET commit = report->>'commit' WHERE id = own_turn;
    PERFORM post_notice(s.id, format('the work that had not been pushed is now on %s, at %s', s.branch, left(report->>'commit', 12)), own_turn);
  END IF;
END $$;
CALL expose('companion_late_save', 'hangar_app');

-- Returns the last commit that the gateway saw a dispatch push to its session's own branch.
CREATE OR REPLACE FUNCTION pushed_commit(d dispatches) RETURNS text LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT u.new_commit FROM sessions s JOIN ref_updates u USING (repository_identity, branch)
  WHERE s.id = d.session_id AND u.dispatch_id = d.id AND u.outcome = 'accepted' ORDER BY u.id DESC LIMIT 1
); END $$;

-- Says what was kept of the turn that a pod was running when it was lost, or of the work that only its disk had.
-- Returns null if the pod had neither.
CREATE OR REPLACE FUNCTION what_was_kept(box sandboxes) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
  turn CONSTANT dispatches := running_dispatch(box);
  saved CONSTANT timestamptz := (SELECT saved_at FROM checkpoints WHERE session_id = box.session_id);
  pushed CONSTANT text := 'its commits up to ' || left(pushed_commit(turn), 12) || ' are on the branch';
BEGIN
  RETURN CASE
    WHEN box.pod_name IS NULL THEN NULL
    WHEN turn.id IS NULL THEN CASE WHEN box.holds_work THEN 'the unpushed work that did not fit in its checkpoint is lost' END
    WHEN box.holds_work THEN concat_ws('; ', pushed, 'some of the work that was not pushed did not fit in its '
      'checkpoint and is probably lost, so check which of its changes the next sandbox has')
    WHEN saved > turn.started_at THEN concat_ws('; ', pushed, format('Hangar kept the %s as they were at %s UTC, %s s into '
      'the turn, and any later change that was not pushed is lost, as are ignored files and running processes',
      CASE WHEN turn.id = turn.session_id THEN 'files' ELSE 'conversation and the files' END,
      to_char(saved AT TIME ZONE 'UTC', 'HH24:MI:SS'), extract(epoch FROM saved - turn.started_at)::integer))
    ELSE concat_ws('; ', pushed, 'the turn had no checkpoint yet, so whatever it had not pushed is lost, and the agent '
      'will not remember it; the work of earlier turns is kept')
  END;
END $$;
