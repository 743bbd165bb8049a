-- What hangar_operator may do. It has no grant on any table.

CREATE FUNCTION operator_put_access(name text, identity text, access jsonb) RETURNS void LANGUAGE sql AS $$
  DELETE FROM access_lists WHERE key = access_key(name, identity);
  INSERT INTO access_lists SELECT access_key(name, identity), people, groups
  FROM jsonb_to_record(nullif(access, 'null')) list(people text[], groups text[]) WHERE people IS NOT NULL;
$$;
CALL expose('operator_put_access', 'hangar_operator');

CREATE FUNCTION operator_put_repository(repo jsonb) RETURNS void LANGUAGE sql AS $$
  INSERT INTO repositories AS r SELECT * FROM jsonb_populate_record(NULL::repositories, repo)
  ON CONFLICT (name) DO UPDATE SET identity = excluded.identity, url = excluded.url,
    credential = excluded.credential, default_branch = excluded.default_branch,
    protected_branches = excluded.protected_branches, members_name_branches = excluded.members_name_branches,
    also_read = excluded.also_read, setup = excluded.setup, clone_filter = excluded.clone_filter,
    sparse_paths = excluded.sparse_paths, forge = excluded.forge, direct = excluded.direct,
    check_script = excluded.check_script, check_tries = excluded.check_tries, issue_label = excluded.issue_label,
    scan = excluded.scan, dispatch_budget = excluded.dispatch_budget, daily_budget = excluded.daily_budget
  WHERE r IS DISTINCT FROM excluded;
  SELECT operator_put_access(repo->>'name', repo->>'identity', repo->'access');
$$;
CALL expose('operator_put_repository', 'hangar_operator');

CREATE FUNCTION operator_drop_repository(repository text) RETURNS void LANGUAGE sql AS $$
  DELETE FROM repositories WHERE name = repository
$$;
CALL expose('operator_drop_repository', 'hangar_operator');

CREATE FUNCTION operator_register_session(uid text, resource text, repository text, address text,
  branch text, base text, take boolean, companion text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  repo repositories;
  s sessions;
BEGIN
  SELECT * INTO STRICT repo FROM repositories WHERE name = repository;
  PERFORM hold_person(on_roster(address));
  PERFORM lock_repository(repo.identity);
  IF EXISTS (SELECT FROM sessions WHERE resource_uid = uid) THEN
    RETURN;
  END IF;
  s := draft_session(repo, on_roster(address), branch, base, take);
  s.resource_name := resource;
  s.resource_uid := uid;
  IF address IS NOT NULL AND s.person_id IS NULL THEN
    s.cause := off_roster(address);
  ELSE
    s.cause := open_session(s, repo, branch IS NOT NULL, NULL, companion);
  END IF;
  IF s.cause IS NOT NULL THEN
    s.state := 'refused';
    INSERT INTO sessions SELECT s.*;
  END IF;
END $$;
CALL expose('operator_register_session', 'hangar_operator');

CREATE FUNCTION seconds_since(at timestamptz) RETURNS bigint LANGUAGE plpgsql STABLE STRICT AS $$ BEGIN RETURN (
  SELECT greatest(0, extract(epoch FROM now() - at))::bigint
); END $$;

CREATE FUNCTION sandbox_row(box sandboxes) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT jsonb_build_object('id', box.id, 'pod_name', box.pod_name, 'isolation', box.isolation,
    'ready', box.ready_at IS NOT NULL, 'in_setup', box.setup_output IS NOT NULL, 'holds_work', box.holds_work,
    'ended', box.cause, 'age_seconds', seconds_since(box.created_at), 'settings', box.settings - 'env')
); END $$;

CREATE FUNCTION operator_session(uid text) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT jsonb_build_object(
    'id', s.id, 'state', s.state, 'cause', s.cause, 'branch', s.branch,
    'room', (SELECT id FROM rooms WHERE session_id = s.id),
    'repository_identity', s.repository_identity, 'awaits_push', awaits_push(s),
    'trouble', s.trouble, 'pull_request', s.pull_request,
    'companion', (SELECT jsonb_build_object('name', name, 'online', is_recent(seen_at),
        'silent_seconds', seconds_since(seen_at)) FROM companions WHERE id = s.companion_id),
    'idle_seconds', seconds_since(free_since),
    'queued_seconds', (SELECT seconds_since(greatest(min(queued_at), free_since))
      FROM dispatches WHERE session_id = s.id AND finished_at IS NULL AND phase = 'Queued' HAVING count(*) > 0),
    'turn_seconds', (SELECT seconds_since(started_at) FROM dispatches WHERE session_id = s.id AND phase = 'Running'),
    'outside_change', (SELECT outside_change FROM dispatches WHERE session_id = s.id AND started_at IS NOT NULL
      ORDER BY position DESC LIMIT 1),
    'sandbox', (SELECT sandbox_row(box) FROM sandboxes box WHERE session_id = s.id ORDER BY created_at DESC LIMIT 1))
  FROM sessions s, LATERAL (SELECT greatest((SELECT max(finished_at) FROM dispatches WHERE session_id = s.id),
    (SELECT max(ready_at) FROM sandboxes WHERE session_id = s.id))) latest(free_since)
  WHERE resource_uid = uid
); END $$;
CALL expose('operator_session', 'hangar_operator');

CREATE FUNCTION operator_note_trouble(session uuid, why jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  s sessions := lock_session(session);
BEGIN
  UPDATE sessions SET trouble = why WHERE id = s.id;
  PERFORM tell(room_of(s.id), format('The %s is waiting: %s', noun(s), why->>'message'))
  WHERE why->>'reason' <> coalesce(s.trouble->>'reason', '') AND NOT is_suspension(why);
  PERFORM leave_line(s.id) WHERE why->>'reason' IS DISTINCT FROM 'WaitingForCapacity';
END $$;
CALL expose('operator_note_trouble', 'hangar_operator');

CREATE FUNCTION operator_close_session(session uuid, why jsonb) RETURNS void LANGUAGE sql AS $$
  SELECT close_session(session, NULL, why)
$$;
CALL expose('operator_close_session', 'hangar_operator');

-- False if the session has closed or has a sandbox already.
CREATE FUNCTION operator_add_sandbox(sandbox uuid, session uuid, pod text, companion_hash bytea,
  agent_hash bytea, settings jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO sandboxes (id, session_id, pod_name, companion_token_hash, agent_token_hash, settings)
  SELECT sandbox, s.id, pod, companion_hash, agent_hash, settings FROM lock_session(session) s
  WHERE s.state = 'open'
  ON CONFLICT DO NOTHING;
  RETURN FOUND;
END $$;
CALL expose('operator_add_sandbox', 'hangar_operator');

CREATE FUNCTION operator_end_sandbox(sandbox uuid, why jsonb) RETURNS void LANGUAGE sql AS $$
  SELECT end_sandbox(sandbox, why)
$$;
CALL expose('operator_end_sandbox', 'hangar_operator');

-- Does nothing if work has come since the operator looked.
CREATE FUNCTION operator_suspend(sandbox uuid, why jsonb) RETURNS void LANGUAGE sql AS $$
  SELECT lock_session(session_id) FROM sandboxes WHERE id = sandbox;
  SELECT end_sandbox(id, why) FROM sandboxes box WHERE id = sandbox AND NOT holds_work
    AND NOT EXISTS (SELECT FROM dispatches WHERE session_id = box.session_id AND finished_at IS NULL);
$$;
CALL expose('operator_suspend', 'hangar_operator');

CREATE FUNCTION operator_register_dispatch(uid text, resource text, session uuid, address text, prompt text,
  brief text) RETURNS jsonb LANGUAGE sql AS $$
  SELECT hold_person(on_roster(address));
  SELECT CASE WHEN address IS NOT NULL AND on_roster(address) IS NULL THEN off_roster(address)
    ELSE queue_dispatch(gen_random_uuid(), session, on_roster(address), prompt, brief, resource, uid) END
$$;
CALL expose('operator_register_dispatch', 'hangar_operator');

CREATE FUNCTION operator_dispatch(uid text) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT jsonb_build_object(
    'id', d.id, 'phase', d.phase, 'cause', d.cause, 'cancel_requested', d.cancel_requested, 'reply', d.reply,
    'branch', s.branch, 'commit', d.commit, 'usage', d.usage, 'started_at', d.started_at,
    'finished_at', d.finished_at, 'outside_change', d.outside_change, 'pull_request', s.pull_request,
    'direct', EXISTS (SELECT FROM repositories WHERE name = s.repository AND direct))
  FROM dispatches d JOIN sessions s ON s.id = d.session_id WHERE d.resource_uid = uid
); END $$;
CALL expose('operator_dispatch', 'hangar_operator');

CREATE FUNCTION operator_cancel_dispatch(dispatch uuid) RETURNS void LANGUAGE sql AS $$
  SELECT cancel_dispatch(dispatch)
$$;
CALL expose('operator_cancel_dispatch', 'hangar_operator');

-- Everything that must end if its resource is gone.
CREATE FUNCTION operator_inventory() RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT jsonb_build_object(
    'repositories', ARRAY(SELECT name FROM repositories),
    'warm', ARRAY(SELECT jsonb_build_object('id', id, 'class', pool) FROM sandboxes
      WHERE session_id IS NULL AND ended_at IS NULL),
    'sessions', ARRAY(SELECT jsonb_build_object('id', id, 'name', resource_name, 'uid', resource_uid)
      FROM sessions WHERE state = 'open' AND resource_uid IS NOT NULL AND NOT job),
    'jobs', ARRAY(SELECT jsonb_build_object('id', id, 'name', resource_name, 'uid', resource_uid)
      FROM sessions WHERE state = 'open' AND resource_uid IS NOT NULL AND job),
    'dispatches', ARRAY(SELECT jsonb_build_object('id', id, 'name', resource_name, 'uid', resource_uid)
      FROM dispatches WHERE id <> session_id AND finished_at IS NULL AND NOT cancel_requested AND resource_uid IS NOT NULL))
$$;
CALL expose('operator_inventory', 'hangar_operator');

-- What was asked for on the web and has no resource yet. No prompt is among it.
CREATE FUNCTION operator_unmirrored() RETURNS jsonb LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT jsonb_build_object(
    'sessions', ARRAY(SELECT jsonb_build_object('id', id, 'name', resource_name, 'repository', repository,
        'person', email_of(person_id), 'branch', branch, 'base_branch', base_branch, 'took_branch', took_branch,
        'companion', (SELECT name FROM companions WHERE id = companion_id))
      FROM sessions WHERE state = 'open' AND resource_uid IS NULL AND NOT job ORDER BY created_at),
    'jobs', ARRAY(SELECT jsonb_build_object('id', id, 'name', resource_name, 'repository', repository,
        'person', email_of(person_id), 'branch', branch, 'took_branch', took_branch)
      FROM sessions WHERE state = 'open' AND resource_uid IS NULL AND job ORDER BY created_at),
    'dispatches', ARRAY(SELECT jsonb_build_object('id', d.id, 'name', d.resource_name,
        'person', email_of(d.person_id), 'session', jsonb_build_object('name', s.resource_name, 'uid', s.resource_uid))
      FROM dispatches d JOIN sessions s ON s.id = d.session_id
      WHERE d.resource_uid IS NULL AND s.state = 'open' AND s.resource_uid IS NOT NULL ORDER BY d.position))
); END $$;
CALL expose('operator_unmirrored', 'hangar_operator');

-- A row takes a resource once. False for a copy, or for one whose row is gone.
CREATE FUNCTION operator_adopt_session(session uuid, uid text, resource text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE sessions SET resource_uid = uid WHERE id = session AND NOT job AND resource_name = resource AND resource_uid IS NULL;
  RETURN FOUND;
END $$;
CALL expose('operator_adopt_session', 'hangar_operator');

CREATE FUNCTION operator_adopt_dispatch(dispatch uuid, uid text, resource text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE sessions SET resource_uid = uid WHERE id = dispatch AND job AND resource_name = resource AND resource_uid IS NULL;
  UPDATE dispatches SET resource_uid = uid WHERE id = dispatch AND resource_name = resource AND resource_uid IS NULL;
  RETURN FOUND;
END $$;
CALL expose('operator_adopt_dispatch', 'hangar_operator');
