-- The life of a session and its dispatches. Every door leads here, so each rule exists once.

-- Whatever changes a session's sandboxes or dispatches takes this lock first.
CREATE FUNCTION lock_session(session uuid) RETURNS sessions LANGUAGE plpgsql AS $$ BEGIN RETURN (
  SELECT sessions FROM sessions WHERE id = session FOR NO KEY UPDATE
); END $$;

CREATE FUNCTION audit_session(action text, s sessions, actor uuid, detail jsonb) RETURNS void
LANGUAGE sql AS $$
  INSERT INTO audit_log (action, person, repository, repository_identity, branch, session_id, detail)
  VALUES (action, email_of(actor), s.repository, s.repository_identity, s.branch, s.id, detail)
$$;

CREATE FUNCTION end_dispatches(session uuid, phases text[], ending text, why jsonb) RETURNS void
LANGUAGE sql AS $$
  UPDATE dispatches SET phase = ending, cause = why, finished_at = now()
  WHERE session_id = session AND finished_at IS NULL AND phase = ANY (phases)
$$;

CREATE FUNCTION is_suspension(why jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
  SELECT why->>'reason' IN ('Suspended', 'IdleTimeout')
$$;

-- A turn lost with its sandbox fails and never runs again. If the sandbox never became ready, the
-- next one would likely fail too, so the waiting turns fail with it and no loop of pods begins. A pod
-- that was taken away says little about the next, so they outlast two of those.
CREATE FUNCTION end_sandbox(sandbox uuid, why jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  ended sandboxes;
  lost text[];
BEGIN
  PERFORM lock_session(session_id) FROM sandboxes WHERE id = sandbox;
  UPDATE sandboxes SET ended_at = now(), cause = why WHERE id = sandbox AND ended_at IS NULL
  RETURNING * INTO ended;
  IF ended.session_id IS NULL OR is_suspension(why) OR why->>'reason' = 'Delivered' THEN
    RETURN;
  END IF;
  lost := CASE WHEN ended.ready_at IS NOT NULL OR (why->>'reason' IN ('PodDeleted', 'Evicted') AND 3 > (
      SELECT count(*) FROM sandboxes WHERE session_id = ended.session_id AND ready_at IS NULL AND ended_at > (
        SELECT min(queued_at) FROM dispatches WHERE session_id = ended.session_id AND finished_at IS NULL)))
    THEN ARRAY['Running'] ELSE ARRAY['Queued', 'Running'] END;
  -- Otherwise the turn's failure, or the session's end, tells the room.
  PERFORM tell(room_of(id), concat('The sandbox has stopped: ', why->>'message')) FROM sessions s
  WHERE id = ended.session_id AND state = 'open'
    AND NOT EXISTS (SELECT FROM dispatches WHERE session_id = s.id AND finished_at IS NULL AND phase = ANY (lost));
  PERFORM end_dispatches(ended.session_id, lost, 'Failed', why);
END $$;

CREATE FUNCTION close_session(session uuid, actor uuid, why jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  s sessions := lock_session(session);
BEGIN
  IF s.state = 'open' THEN
    UPDATE sessions SET state = 'closed', cause = why, closed_at = now() WHERE id = s.id;
    DELETE FROM holds WHERE session_id = s.id;
    -- A job's has what it did not deliver, for a session that continues it.
    DELETE FROM checkpoints WHERE session_id = s.id AND NOT s.job;
    PERFORM leave_line(s.id);
    PERFORM end_dispatches(s.id, ARRAY['Queued', 'Running'], 'Cancelled', why);
    PERFORM end_sandbox(id, why) FROM sandboxes WHERE session_id = s.id AND ended_at IS NULL;
    PERFORM audit_session('session.closed', s, actor, why);
  END IF;
END $$;

-- Fills in what a request left to the repository. The caller then names the resource.
CREATE FUNCTION draft_session(repo repositories, person uuid, branch text, base text, take boolean)
RETURNS sessions LANGUAGE plpgsql AS $$
DECLARE
  s sessions;
BEGIN
  s.id := gen_random_uuid();
  s.repository := repo.name;
  s.repository_identity := repo.identity;
  s.reads := ARRAY[access_key(repo.name, repo.identity)];
  s.person_id := person;
  s.branch := coalesce(branch, 'hangar/session/' || left(s.id::text, 8) || right(s.id::text, 8));
  s.base_branch := coalesce(base, repo.default_branch);
  s.took_branch := take;
  s.job := false;
  s.state := 'open';
  s.created_at := now();
  RETURN s;
END $$;

-- A person's own companion of that name, or else the only one that allows them.
CREATE FUNCTION companion_for(wanted text, person uuid) RETURNS uuid LANGUAGE sql AS $$
  WITH usable AS (SELECT * FROM companions c WHERE name = wanted AND revoked_at IS NULL AND may_direct(c, person) FOR KEY SHARE)
  SELECT id FROM usable WHERE person_id = person OR (SELECT count(*) FROM usable) = 1
$$;

-- Why a person may not have work done in a session.
CREATE FUNCTION asker_refusal(s sessions, person uuid) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  -- For an issue's job, the forge has vouched for whoever asked.
  SELECT coalesce(CASE WHEN s.issue IS NULL THEN no_access(person, s.reads) END, (
    SELECT coalesce(no_access(c.person_id, s.reads), CASE WHEN NOT may_direct(c, person) THEN cause('CompanionNotShared',
      format('this session runs on %s, a machine of %s, who has not allowed %s to use it', c.name, email_of(c.person_id),
        coalesce(email_of(person), 'work with no person'))) END)
    FROM companions c WHERE id = s.companion_id))
); END $$;

-- The one decision. It opens the session with its hold and audit rows, or gives the cause against it.
CREATE FUNCTION open_session(s sessions, repo repositories, named boolean, title text, companion text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  hand jsonb;
  hold jsonb;
  base jsonb;
  refusal jsonb;
BEGIN
  s.companion_id := companion_for(companion, s.person_id);
  IF companion IS NOT NULL AND s.companion_id IS NULL THEN
    RETURN cause('CompanionNotFound', format('%s has no companion named %s, and not exactly one of that name allows them',
      coalesce(email_of(s.person_id), 'work with no person'), companion));
  END IF;
  PERFORM lock_repository(repo.identity);
  IF named THEN
    hand := foreign_hand(repo.identity, s.branch, s.person_id);
  END IF;
  hold := hold_against(repo.identity, s.branch, s.id);
  base := foreign_base(repo.identity, s.base_branch, s.person_id);
  refusal := coalesce(
    asker_refusal(s, s.person_id),
    CASE WHEN s.took_branch AND NOT is_admin(s.person_id) THEN
      cause('NotAnAdmin', 'only an admin may take a branch; ask one to, or choose another branch') END,
    CASE WHEN named THEN firm_refusal(repo, s.branch, s.person_id, s.id) ELSE protection(repo.identity, s.branch) END,
    CASE WHEN NOT s.took_branch THEN coalesce(hand || hold, hold, hand, base) END);
  IF refusal IS NOT NULL THEN
    PERFORM audit_session('session.branch_refused', s, s.person_id, refusal);
    RETURN refusal;
  END IF;

  IF hold IS NOT NULL THEN
    PERFORM close_session((hold->>'holder')::uuid, s.person_id,
      cause('BranchTaken', format('%s took the branch %s', email_of(s.person_id), s.branch)));
  END IF;
  SELECT pull_request, pull_number INTO s.pull_request, s.pull_number FROM sessions
  WHERE repository_identity = repo.identity AND branch = s.branch AND pull_request IS NOT NULL ORDER BY created_at DESC LIMIT 1;
  INSERT INTO sessions SELECT s.*;
  INSERT INTO rooms (name, session_id) SELECT coalesce(title, s.resource_name), s.id WHERE s.private_room IS NULL;
  INSERT INTO holds VALUES (repo.identity, s.branch, s.id);
  IF coalesce(hold, hand, base) IS NOT NULL THEN
    PERFORM audit_session('session.branch_override', s, s.person_id,
      coalesce(base, '{}') || coalesce(hold, '{}') || coalesce(hand, '{}'));
  END IF;
  PERFORM audit_session('session.opened', s, s.person_id,
    jsonb_strip_nulls(jsonb_build_object('base_branch', s.base_branch, 'companion', companion,
      'job', nullif(s.job, false), 'issue', s.issue, 'direct', nullif(repo.direct, false))));
  RETURN NULL;
END $$;

-- Whether a push that another session began on the branch may still land.
CREATE FUNCTION awaits_push(s sessions) RETURNS boolean LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT EXISTS (SELECT FROM ref_updates
    WHERE repository_identity = s.repository_identity AND branch = s.branch AND session_id <> s.id
      AND outcome = 'pending' AND (forwarded OR leased_until > now()))
); END $$;

CREATE FUNCTION queue_dispatch(dispatch uuid, session uuid, person uuid, prompt text, brief text,
  name text, uid text, message uuid DEFAULT gen_random_uuid()) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  s sessions := lock_session(session);
BEGIN
  IF s.job AND dispatch <> s.id THEN
    RETURN cause('SessionClosed', 'a job takes no more requests; once it has ended, continue it as a session');
  ELSIF s.state IS DISTINCT FROM 'open' THEN
    RETURN cause('SessionClosed', concat_ws(': ', 'the session is not open', s.cause->>'message'));
  ELSIF asker_refusal(s, person) IS NOT NULL THEN
    RETURN asker_refusal(s, person);
  END IF;
  INSERT INTO dispatches (id, session_id, person_id, message_id, prompt, brief, resource_name, resource_uid)
  VALUES (dispatch, s.id, person, message, prompt, brief, name, uid)
  ON CONFLICT (resource_uid) DO NOTHING;
  RETURN NULL;
END $$;

-- A running turn is only asked to stop: its companion saves the work, then reports the end.
CREATE FUNCTION cancel_dispatch(dispatch uuid) RETURNS void LANGUAGE sql AS $$
  SELECT lock_session(session_id) FROM dispatches WHERE id = dispatch;
  UPDATE dispatches SET cancel_requested = true WHERE id = dispatch AND phase = 'Running' AND NOT cancel_requested;
  UPDATE dispatches
  SET cancel_requested = true, phase = 'Cancelled', finished_at = now(),
    cause = cause('Cancelled', 'cancelled before it started')
  WHERE id = dispatch AND phase = 'Queued';
  -- A job that waits for its pull request has no companion left.
  UPDATE dispatches SET phase = 'Cancelled', finished_at = now(), cause = cause('Cancelled', 'cancelled after it pushed its work')
  WHERE id = dispatch AND phase = 'Running' AND cause->>'reason' = 'OpeningPullRequest';
$$;
