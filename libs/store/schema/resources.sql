-- How the operator matches rows to Kubernetes resources.

-- Lists the rows that the operator must end or remove if their Kubernetes resource is gone. Of sessions, jobs and
-- dispatches, it lists only those whose resources have these UIDs.
CREATE OR REPLACE FUNCTION operator_inventory(uids text[]) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT jsonb_build_object(
    'repositories', ARRAY(SELECT name FROM repositories),
    'warm', ARRAY(SELECT jsonb_build_object('id', id, 'class', pool) FROM sandboxes
      WHERE session_id IS NULL AND ended_at IS NULL),
    'sessions', ARRAY(SELECT jsonb_build_object('id', id, 'name', resource_name, 'uid', resource_uid)
      FROM sessions WHERE state = 'open' AND resource_uid = ANY (uids) AND NOT job),
    'jobs', ARRAY(SELECT jsonb_build_object('id', id, 'name', resource_name, 'uid', resource_uid)
      FROM sessions WHERE state = 'open' AND resource_uid = ANY (uids) AND job),
    'dispatches', ARRAY(SELECT jsonb_build_object('id', id, 'name', resource_name, 'uid', resource_uid)
      FROM dispatches WHERE id <> session_id AND finished_at IS NULL AND NOT cancel_requested AND resource_uid = ANY (uids)))
$$;
CALL expose('operator_inventory(text[])', 'hangar_operator');

CREATE OR REPLACE FUNCTION operator_inventory() RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT operator_inventory(ARRAY(
    SELECT resource_uid FROM sessions WHERE state = 'open' UNION SELECT resource_uid FROM dispatches WHERE finished_at IS NULL))
$$;
CALL expose('operator_inventory()', 'hangar_operator');

-- Lists the sessions, jobs and dispatches that have no Kubernetes resource yet, such as those requested on the web.
-- Prompts are left out, so that they stay out of etcd.
CREATE OR REPLACE FUNCTION operator_unmirrored() RETURNS jsonb LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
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

-- Links a session's row to the resource that the operator created for it. A row is linked only once, so this returns
-- false for a copy of the resource, and also if the row is gone.
CREATE OR REPLACE FUNCTION operator_adopt_session(session uuid, uid text, resource text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE sessions SET resource_uid = uid WHERE id = session AND NOT job AND resource_name = resource AND resource_uid IS NULL;
  RETURN FOUND;
END $$;
CALL expose('operator_adopt_session', 'hangar_operator');

CREATE OR REPLACE FUNCTION operator_adopt_dispatch(dispatch uuid, uid text, resource text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE sessions SET resource_uid = uid WHERE id = dispatch AND job AND resource_name = resource AND resource_uid IS NULL;
  UPDATE dispatches SET resource_uid = uid WHERE id = dispatch AND resource_name = resource AND resource_uid IS NULL;
  RETURN FOUND;
END $$;
CALL expose('operator_adopt_dispatch', 'hangar_operator');
