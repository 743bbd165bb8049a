-- What becomes of a session whose pull request is merged. It gives up its sandbox, and goes on from the fresh base on a
-- new branch. After a squash, the old branch would bring the merged work into the next pull request again.

CREATE OR REPLACE FUNCTION note_merge(s sessions, p pull_requests) RETURNS void LANGUAGE sql AS $$
  UPDATE sessions SET merged = jsonb_build_object('number', p.number, 'branch', p.branch, 'commit', p.standing->'head',
    'base', p.standing->'base', 'is_pending', true)
  WHERE id = s.id AND branch = p.branch AND state = 'open' AND NOT job;
  SELECT leave_merged_branch(s.id);
$$;

-- Returns the pull request that ended a branch which Hangar named. A person's own branch may live on after a merge.
CREATE OR REPLACE FUNCTION merge_of(repo text, name text) RETURNS pull_requests LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT p FROM pull_requests p WHERE repository_identity = repo AND branch = name AND is_reserved(name)
    AND standing->>'state' = 'merged' ORDER BY number DESC LIMIT 1
); END $$;

-- Returns the branch whose work a session starts from. After a merge that is the old one, until the work has come over.
CREATE OR REPLACE FUNCTION starting_branch(s sessions) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE WHEN NOT s.merged ? 'is_settled' THEN s.merged->>'branch' ELSE s.branch END
$$;

-- Moves a session to its next branch. It does nothing while that would cut a turn short or lose work, and the triggers
-- below then try again.
CREATE OR REPLACE FUNCTION leave_merged_branch(session uuid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  s CONSTANT sessions := lock_session(session);
  -- Only Hangar can name a branch here, and the name has this session's id. So it needs no lock on the repository.
  next_branch CONSTANT text :=
    format('hangar/session/%s%s-after-%s', left(s.id::text, 8), right(s.id::text, 8), s.merged->>'number');
  base CONSTANT text := coalesce(s.merged->>'base', s.base_branch);
  late_commit text;
  refusal jsonb;
BEGIN
  IF s.merged->'is_pending' IS NULL OR s.state <> 'open' OR s.closing IS NOT NULL OR has_work_only_on_disk(s.id)
    OR EXISTS (SELECT FROM dispatches WHERE session_id = s.id AND phase = 'Running') THEN
    RETURN;
  END IF;
  SELECT commit INTO late_commit FROM branch_tips WHERE repository_identity = s.repository_identity AND branch = s.branch
    AND has_pushed_past(s.repository_identity, s.branch, s.merged->>'commit');
  UPDATE sessions SET merged = merged - 'is_pending' || jsonb_build_object('late_commit', late_commit) WHERE id = s.id;
  refusal := coalesce(protection(s.repository_identity, next_branch), hold_refusal(s.repository_identity, next_branch, s.id));
  IF refusal IS NOT NULL THEN
    PERFORM audit_session('session.branch_refused', s, NULL, refusal), close_session(s.id, NULL, refusal);
    RETURN;
  END IF;
  PERFORM end_sandbox(id, cause('Merged', 'its pull request was merged, so it gave up its sandbox'))
  FROM sandboxes WHERE session_id = s.id AND ended_at IS NULL;
  UPDATE dispatches SET branch = s.branch, pull_request = s.pull_request, start_commit = NULL
  WHERE session_id = s.id AND branch IS NULL AND finished_at IS NOT NULL;
  DELETE FROM holds WHERE session_id = s.id;
  INSERT INTO holds (repository_identity, branch, session_id) VALUES (s.repository_identity, next_branch, s.id);
  DELETE FROM diff_files WHERE session_id = s.id;
  UPDATE sessions SET branch = next_branch, base_branch = base, pull_request = NULL, pull_number = NULL, changes = NULL,
    diff = NULL, took_branch = took_branch AND base = base_branch,
    base_source = CASE WHEN base = base_branch THEN base_source ELSE 'named' END
  WHERE id = s.id;
  PERFORM audit_session('session.branch_changed', s, NULL, jsonb_build_object('next_branch', next_branch, 'base_branch', base));
  PERFORM tell(room_of(s.id), format('The next request starts from the fresh %s, on the branch %s.', base, next_branch)
    || CASE WHEN s.unpushed IS NOT NULL OR late_commit IS NOT NULL
      THEN ' Some of this session''s work was not in the merge. That request brings it to the new branch.' ELSE '' END);
  PERFORM note_for_agent(s.id, format('pull request #%s was merged, so you are now on the new branch %s, which starts '
    'from the latest %s; its pull request needs a title and a description of its own', s.merged->>'number', next_branch, base));
END $$;

-- True if a sandbox has moved the branch on from this commit.
CREATE OR REPLACE FUNCTION has_pushed_past(repo text, name text, head text) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT EXISTS (SELECT FROM ref_updates u JOIN branch_tips t USING (repository_identity, branch)
    WHERE repository_identity = repo AND branch = name AND outcome = 'accepted' AND old_commit = head AND t.commit <> head)
$$;

CREATE OR REPLACE FUNCTION on_turn_ended() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  -- By now the work that the merge lacked is on the new branch, and the companion must not bring it there again.
  UPDATE sessions SET merged = merged || '{"is_settled": true}'
  WHERE id = NEW.session_id AND NOT merged ?| '{is_pending, is_settled}' AND NEW.phase = 'Succeeded' AND NOT is_plan(NEW);
  PERFORM leave_merged_branch(id) FROM sessions WHERE id = NEW.session_id AND merged ? 'is_pending';
  RETURN NULL;
END $$;
-- Triggers fire in the order of their names, and the others expect the session to be on the turn's branch still.
CREATE TRIGGER then_leave_merged_branch AFTER UPDATE OF finished_at ON dispatches FOR EACH ROW
  WHEN (OLD.finished_at IS NULL AND NEW.finished_at IS NOT NULL) EXECUTE FUNCTION on_turn_ended();

CREATE OR REPLACE FUNCTION on_work_released() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM leave_merged_branch(NEW.session_id);
  RETURN NULL;
END $$;
CREATE TRIGGER then_leave_merged_branch AFTER UPDATE OF holds_work, ended_at ON sandboxes FOR EACH ROW
  WHEN (OLD.holds_work) EXECUTE FUNCTION on_work_released();
