-- Opening, reading and closing sessions.
-- The web API and the operator call the same functions, so each rule exists once.

-- Locks a session's row and returns it. Any code that changes a session's sandboxes or dispatches must take this lock
-- first.
CREATE OR REPLACE FUNCTION lock_session(session uuid) RETURNS sessions LANGUAGE plpgsql AS $$ BEGIN RETURN (
  SELECT sessions FROM sessions WHERE id = session FOR NO KEY UPDATE
); END $$;

CREATE OR REPLACE FUNCTION is_suspension(why jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
  SELECT why->>'reason' IN ('Suspended', 'IdleTimeout', 'SandboxOutdated', 'Merged', 'Restarted')
$$;
GRANT EXECUTE ON FUNCTION is_suspension TO hangar_app;

-- Builds a session's row without storing it, with defaults for the branch and base that the request left out. The
-- caller then sets the resource's name.
CREATE OR REPLACE FUNCTION draft_session(repo repositories, person uuid, branch text, base text, take boolean)
RETURNS sessions LANGUAGE plpgsql AS $$
DECLARE
  s sessions;
  -- A branch that is continued keeps the base that it began from, so that its pull request has only its own commits.
  earlier_base text := (
    SELECT CASE WHEN base_source IS DISTINCT FROM 'default' THEN nullif(base_branch, repo.default_branch) END
    FROM sessions e WHERE repository_identity = repo.identity AND e.branch = draft_session.branch
      AND (EXISTS (SELECT FROM dispatches WHERE session_id = e.id AND commit IS NOT NULL)
        OR EXISTS (SELECT FROM creator_records r WHERE (r.repository_identity, r.branch, r.session_id) = (repo.identity, e.branch, e.id))
        OR EXISTS (SELECT FROM checkpoints WHERE session_id = e.id))
    ORDER BY created_at DESC LIMIT 1);
BEGIN
  s.id := gen_random_uuid();
  s.repository := repo.name;
  s.repository_identity := repo.identity;
  s.reads := ARRAY[access_key(repo.name, repo.identity)];
  s.person_id := person;
  s.branch := coalesce(branch, 'hangar/session/' || left(s.id::text, 8) || right(s.id::text, 8));
  s.base_branch := coalesce(base, earlier_base, repo.default_branch);
  s.base_source := CASE WHEN base IS NOT NULL THEN 'named' WHEN earlier_base IS NOT NULL THEN 'inherited' ELSE 'default' END;
  s.took_branch := take;
  s.job := false;
  s.state := 'open';
  s.created_at := now();
  RETURN s;
END $$;

-- Stores a draft. The columns that are not named here get their defaults.
CREATE OR REPLACE FUNCTION insert_session(s sessions) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO sessions (id, resource_name, resource_uid, repository, repository_identity, reads, person_id, branch,
    base_branch, took_branch, job, private_room, issue, pull_request, pull_number, companion_id, state, cause,
    created_at, base_source, agentless, agent)
  VALUES (s.id, s.resource_name, s.resource_uid, s.repository, s.repository_identity, s.reads, s.person_id, s.branch,
    s.base_branch, s.took_branch, s.job, s.private_room, s.issue, s.pull_request, s.pull_number, s.companion_id,
    s.state, s.cause, s.created_at, s.base_source, s.agentless, s.agent);
END $$;

-- Returns why a person may not request work in a session, or null if they may.
CREATE OR REPLACE FUNCTION asker_refusal(s sessions, person uuid) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  -- A job for an issue skips the access list, because the forge has confirmed that whoever asked has write access.
  -- So does a builder, because the list is applied to whoever reads its cache.
  SELECT coalesce(CASE WHEN s.issue IS NULL AND s.agentless IS DISTINCT FROM 'builder' THEN no_access(person, s.reads) END, (
    SELECT coalesce(no_access(c.person_id, s.reads), CASE WHEN NOT may_use_companion(c, person) THEN cause('CompanionNotShared',
      format('this session runs on %s, a machine of %s, who has not allowed %s to use it', c.name, email_of(c.person_id),
        coalesce(email_of(person), 'work with no person'))) END)
    FROM companions c WHERE id = s.companion_id))
); END $$;

-- Decides whether a session or job may open; every way to open one ends here. It stores the session with its hold and
-- audit rows and returns null, or returns the cause of a refusal. `named` is true if the requester chose the branch.
CREATE OR REPLACE FUNCTION open_session(s sessions, repo repositories, named boolean, title text, companion text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  other_author jsonb;
  hold jsonb;
  base jsonb;
  merged_pull pull_requests;
  refusal jsonb;
BEGIN
  s.companion_id := companion_for(companion, s.person_id);
  IF companion IS NOT NULL AND s.companion_id IS NULL THEN
    RETURN cause('CompanionNotFound', format('%s has no companion named %s, and not exactly one of that name allows them',
      coalesce(email_of(s.person_id), 'work with no person'), companion));
  END IF;
  PERFORM lock_repository(repo.identity);
  -- A holder that is only still open to save its work gives way. It then keeps that work in its checkpoint instead.
  PERFORM finish_closing(h.session_id) FROM holds h JOIN sessions holder ON holder.id = h.session_id
  WHERE h.repository_identity = repo.identity AND h.branch = s.branch AND holder.closing IS NOT NULL
    AND asker_refusal(s, s.person_id) IS NULL AND holder.person_id IS NOT DISTINCT FROM s.person_id
    AND NOT has_work_only_on_disk(holder.id);
  IF named THEN
    other_author := other_author_refusal(repo.identity, s.branch, s.person_id);
  END IF;
  hold := hold_refusal(repo.identity, s.branch, s.id);
  -- An inherited base is usually only the pull request's target. If the checkout does start there, its companion checks it.
  IF s.base_source <> 'inherited' THEN
    base := base_branch_refusal(repo.identity, s.base_branch, s.person_id);
  END IF;
  merged_pull := merge_of(repo.identity, s.branch);
  refusal := coalesce(
    asker_refusal(s, s.person_id),
    CASE WHEN s.companion_id IS NULL THEN agent_not_allowed(s.agent, repo.agents) END,
    CASE WHEN s.job AND merged_pull.id IS NOT NULL THEN cause('PullRequestClosed', format('pull request #%s has been merged, '
      'and another from %s would repeat its work; start a job with no branch', merged_pull.number, s.branch)) END,
    CASE WHEN s.took_branch AND NOT is_admin(s.person_id) THEN
      cause('NotAnAdmin', 'only an admin may take a branch; ask one to, or choose another branch') END,
    CASE WHEN named THEN non_overridable_refusal(repo, s.branch, s.person_id, s.id) ELSE protection(repo.identity, s.branch) END,
    CASE WHEN NOT s.took_branch THEN coalesce(other_author || hold, hold, other_author, base) END);
  IF refusal IS NOT NULL THEN
    PERFORM audit_session('session.branch_refused', s, s.person_id, refusal);
    RETURN refusal;
  END IF;

  IF hold IS NOT NULL THEN
    PERFORM close_session((hold->>'holder')::uuid, s.person_id,
      cause('BranchTaken', format('%s took the branch %s', email_of(s.person_id), s.branch)));
  END IF;
  SELECT pull_request, pull_number INTO s.pull_request, s.pull_number FROM sessions
  WHERE repository_identity = repo.identity AND branch = s.branch AND pull_request IS NOT NULL
    AND (pull_request_of(sessions)).standing->>'state' IS DISTINCT FROM 'merged'
  ORDER BY created_at DESC LIMIT 1;
  PERFORM insert_session(s);
  INSERT INTO rooms (name, session_id) SELECT coalesce(title, s.resource_name), s.id WHERE s.private_room IS NULL;
  INSERT INTO holds (repository_identity, branch, session_id) VALUES (repo.identity, s.branch, s.id);
  IF coalesce(hold, other_author, base) IS NOT NULL THEN
    PERFORM audit_session('session.branch_override', s, s.person_id,
      coalesce(base, '{}') || coalesce(hold, '{}') || coalesce(other_author, '{}'));
  END IF;
  PERFORM audit_session('session.opened', s, s.person_id,
    jsonb_strip_nulls(jsonb_build_object('base_branch', s.base_branch, 'companion', companion,
      'job', nullif(s.job, false), 'issue', s.issue, 'direct', nullif(repo.direct, false))));
  PERFORM note_merge(s, merged_pull) WHERE merged_pull.id IS NOT NULL;
  RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION close_session(session uuid, actor uuid, why jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  s sessions := lock_session(session);
  is_still_saving boolean;
BEGIN
  IF s.state = 'open' THEN
    UPDATE sessions SET state = 'closed', cause = why, closed_at = now(), agent_notes = '{}' WHERE id = s.id;
    DELETE FROM holds WHERE session_id = s.id;
    -- A running turn can no longer push, but it gets a minute to store its work.
    UPDATE sandboxes box SET saves_until = now() + interval '60 seconds'
    WHERE session_id = s.id AND pod_name IS NOT NULL AND can_save_on_close(box);
    is_still_saving := FOUND;
    IF keep_unpushed_work(s.id, (SELECT content FROM checkpoints WHERE session_id = s.id)) AND NOT is_still_saving THEN
      PERFORM tell_of_kept_work(s);
    END IF;
    -- The sandbox may have ended earlier in this transaction.
    PERFORM tell(room_of(s.id), 'The unpushed work that did not fit in the checkpoint is lost with the sandbox.')
    FROM sandboxes WHERE session_id = s.id AND coalesce(ended_at, now()) = now() AND holds_work;
    PERFORM leave_line(s.id);
    PERFORM end_dispatches(s.id, ARRAY['Queued', 'Running'], 'Cancelled', why);
    PERFORM end_sandbox(id, why) FROM sandboxes WHERE session_id = s.id AND ended_at IS NULL;
    PERFORM audit_session('session.closed', s, actor, why);
  END IF;
END $$;

-- True if another session began a push to this session's branch that the forge may still apply, or if the same person's
-- last session on the branch is still storing the work that this one will get.
CREATE OR REPLACE FUNCTION awaits_push(s sessions) RETURNS boolean LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT EXISTS (SELECT FROM ref_updates
    WHERE repository_identity = s.repository_identity AND branch = s.branch AND session_id <> s.id
      AND outcome = 'pending' AND (forwarded OR leased_until > now()))
    OR EXISTS (SELECT FROM sandboxes box JOIN sessions e ON e.id = box.session_id WHERE saves_until > now()
      AND (e.repository_identity, e.branch, e.person_id) = (s.repository_identity, starting_branch(s), s.person_id))
); END $$;

CREATE POLICY access ON sessions FOR SELECT TO hangar_app USING (NOT reads && (SELECT current_barred()));
GRANT SELECT ON sessions TO hangar_app;

CREATE OR REPLACE VIEW api_sessions WITH (security_invoker) AS
  SELECT s.id, room.id AS room_id, room.position, room.name AS title, s.resource_name AS resource, s.repository,
    s.changes, (SELECT count(*) FROM dispatches WHERE session_id = s.id AND finished_at IS NULL AND phase = 'Queued') AS waiting,
    p.email AS person, s.branch, s.base_branch, s.created_at, s.closed_at,
    (SELECT name FROM companions WHERE id = s.companion_id) AS companion,
    s.job, s.pull_request, coalesce(repo.direct, false) AS direct, coalesce(repo.forge, 'Plain') AS forge,
    coalesce(s.cause, s.trouble, box.cause) AS cause,
    CASE
      WHEN s.state = 'closed' THEN 'Closed'
      WHEN box.created_at IS NOT NULL AND box.cause IS NULL AND box.ready_at IS NULL THEN 'Starting'
      WHEN is_suspension(s.trouble) THEN 'Suspended'
      WHEN s.trouble IS NOT NULL OR (box.created_at IS NULL AND s.companion_id IS NULL) THEN 'Pending'
      WHEN is_suspension(box.cause) THEN 'Suspended'
      WHEN box.cause->>'reason' <> 'Delivered' THEN 'Failed'
      WHEN EXISTS (SELECT FROM dispatches WHERE session_id = s.id AND phase = 'Running') THEN 'Working'
      ELSE 'Ready' END AS phase,
    s.unpushed, s.choice->>'model' AS model, s.choice->>'effort' AS effort,
    (SELECT status FROM api_pull_requests WHERE (repository_identity, url) = (s.repository_identity, s.pull_request)
      LIMIT 1) AS pull_request_status,
    s.diff->>'commit' AS diff_commit,
    coalesce(CASE WHEN box.cause IS NULL AND box.ready_at IS NOT NULL THEN box.ports END, '{}') AS preview_ports,
    p.full_name AS person_name, s.continued_in, agent_or_usual(s.agent, repo.agents) AS agent
  FROM sessions s
  JOIN rooms room ON room.session_id = s.id
  LEFT JOIN people p ON p.id = s.person_id
  LEFT JOIN repositories repo ON repo.name = s.repository
  LEFT JOIN LATERAL (SELECT created_at, ready_at, cause, ports FROM sandboxes WHERE session_id = s.id
    ORDER BY created_at DESC LIMIT 1) box ON true;
GRANT SELECT ON api_sessions TO hangar_app;

-- True if the current person may see the session. Functions that run as the owner bypass the policies, and check this
-- instead.
CREATE OR REPLACE FUNCTION sees_session(session uuid) RETURNS boolean LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT EXISTS (SELECT FROM sessions WHERE id = session AND NOT reads && keys) FROM barred(required_person()) keys
); END $$;

CREATE OR REPLACE FUNCTION app_open_session(repository text, branch text, base text, take boolean, title text, companion text,
  wanted jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  person uuid := lock_current_person();
  repo repositories;
  s sessions;
  refusal jsonb;
BEGIN
  SELECT * INTO repo FROM repositories WHERE name = repository;
  IF NOT FOUND THEN
    RETURN refused(repository_gone(repository));
  END IF;
  s := draft_session(repo, person, branch, base, take);
  s.resource_name := web_name(s.id);
  s.agent := wanted->>'agent';
  refusal := open_session(s, repo, branch IS NOT NULL, title, companion);
  UPDATE sessions SET choice = jsonb_strip_nulls(wanted) WHERE id = s.id;
  RETURN CASE WHEN refusal IS NULL THEN ok(to_jsonb(s.id)) ELSE refused(refusal) END;
END $$;
CALL expose('app_open_session(text, text, text, boolean, text, text, jsonb)', 'hangar_app');

CREATE OR REPLACE FUNCTION app_open_session(repository text, branch text, base text, take boolean, title text, companion text)
RETURNS jsonb LANGUAGE sql AS $$
  SELECT app_open_session(repository, branch, base, take, title, companion, '{}')
$$;
CALL expose('app_open_session(text, text, text, boolean, text, text)', 'hangar_app');

CREATE OR REPLACE FUNCTION app_awaits_push(session uuid) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT EXISTS (SELECT FROM sessions s WHERE id = session AND sees_session(id) AND awaits_push(s))
$$;
CALL expose('app_awaits_push', 'hangar_app');

CREATE OR REPLACE FUNCTION app_close_session(session uuid) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  person uuid := required_person();
  s sessions := lock_session(session);
BEGIN
  IF s.id IS NULL THEN
    RETURN no_such('session');
  ELSIF s.person_id IS DISTINCT FROM person AND NOT is_admin(person) THEN
    RETURN CASE WHEN sees_session(s.id)
      THEN cause('NotAnAdmin', 'only an admin may close a session that is not their own') ELSE no_such('session') END;
  END IF;
  PERFORM ask_to_close(s.id, person, cause('Closed', format('%s closed the session', email_of(person))));
  RETURN NULL;
END $$;
CALL expose('app_close_session', 'hangar_app');

-- Opens the session for a Session resource. A refused resource gets a row too, so that it is decided only once.
CREATE OR REPLACE FUNCTION operator_register_session(uid text, resource text, repository text, address text,
  branch text, base text, take boolean, companion text, wanted jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  repo repositories;
  s sessions;
BEGIN
  SELECT * INTO STRICT repo FROM repositories WHERE name = repository;
  PERFORM lock_person(on_roster(address));
  PERFORM lock_repository(repo.identity);
  IF EXISTS (SELECT FROM sessions WHERE resource_uid = uid) THEN
    RETURN;
  END IF;
  s := draft_session(repo, on_roster(address), branch, base, take);
  s.resource_name := resource;
  s.resource_uid := uid;
  s.agent := wanted->>'agent';
  IF address IS NOT NULL AND s.person_id IS NULL THEN
    s.cause := not_on_roster(address);
  ELSE
    s.cause := open_session(s, repo, branch IS NOT NULL, NULL, companion);
  END IF;
  IF s.cause IS NOT NULL THEN
    s.state := 'refused';
    PERFORM insert_session(s);
  END IF;
  UPDATE sessions SET choice = jsonb_strip_nulls(wanted) WHERE id = s.id;
END $$;
CALL expose('operator_register_session(text, text, text, text, text, text, boolean, text, jsonb)', 'hangar_operator');

CREATE OR REPLACE FUNCTION operator_register_session(uid text, resource text, repository text, address text,
  branch text, base text, take boolean, companion text) RETURNS void LANGUAGE sql AS $$
  SELECT operator_register_session(uid, resource, repository, address, branch, base, take, companion, '{}')
$$;
CALL expose('operator_register_session(text, text, text, text, text, text, boolean, text)', 'hangar_operator');

CREATE OR REPLACE FUNCTION operator_session(uid text) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT jsonb_build_object(
    'id', s.id, 'state', s.state, 'cause', s.cause, 'branch', s.branch,
    'room', (SELECT id FROM rooms WHERE session_id = s.id),
    'repository_identity', s.repository_identity, 'awaits_push', awaits_push(s),
    'trouble', s.trouble, 'pull_request', s.pull_request, 'is_closing', s.closing IS NOT NULL,
    'companion', (SELECT jsonb_build_object('name', name, 'online', is_recent(seen_at),
        'silent_seconds', seconds_since(seen_at)) FROM companions WHERE id = s.companion_id),
    'idle_seconds', seconds_since(free_since),
    'queued_seconds', (SELECT seconds_since(greatest(min(queued_at), free_since))
      FROM dispatches WHERE session_id = s.id AND finished_at IS NULL AND phase = 'Queued' HAVING count(*) > 0),
    'turn_seconds', (SELECT greatest(0, seconds_since(started_at) - seconds_waited(d))
      FROM dispatches d WHERE session_id = s.id AND phase = 'Running'),
    'outside_change', (SELECT outside_change FROM dispatches WHERE session_id = s.id AND started_at IS NOT NULL
      ORDER BY position DESC LIMIT 1),
    'sandbox', (SELECT sandbox_row(box) FROM sandboxes box WHERE session_id = s.id ORDER BY created_at DESC LIMIT 1))
  FROM sessions s, LATERAL (SELECT greatest((SELECT max(finished_at) FROM dispatches WHERE session_id = s.id),
    (SELECT max(ready_at) FROM sandboxes WHERE session_id = s.id))) latest(free_since)
  WHERE resource_uid = uid
); END $$;
CALL expose('operator_session', 'hangar_operator');

-- Records why a session cannot run now, or clears that if `why` is null. The room is told of each new reason, except
-- for a suspension.
CREATE OR REPLACE FUNCTION operator_note_trouble(session uuid, why jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  s sessions := lock_session(session);
BEGIN
  UPDATE sessions SET trouble = why WHERE id = s.id;
  PERFORM tell(room_of(s.id), format('The %s is waiting: %s', session_or_job(s), why->>'message'))
  WHERE why->>'reason' <> coalesce(s.trouble->>'reason', '') AND NOT is_suspension(why);
  PERFORM leave_line(s.id) WHERE why->>'reason' IS DISTINCT FROM 'WaitingForCapacity';
END $$;
CALL expose('operator_note_trouble', 'hangar_operator');

CREATE OR REPLACE FUNCTION operator_close_session(session uuid, why jsonb) RETURNS void LANGUAGE sql AS $$
  SELECT ask_to_close(session, NULL, why)
$$;
CALL expose('operator_close_session', 'hangar_operator');
