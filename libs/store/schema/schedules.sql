-- Storing schedules, and who may see and change them. `schedule_runs.sql` runs them.

CREATE OR REPLACE FUNCTION may_manage_schedule(person uuid, repository text) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT coalesce(person = current_person(), false)
    OR (current_is_admin() AND NOT EXISTS (SELECT FROM unnest(current_barred()) key WHERE split_part(key, ' ', 1) = repository))
$$;
GRANT EXECUTE ON FUNCTION may_manage_schedule TO hangar_app;

CREATE POLICY own_or_admins ON schedules FOR SELECT TO hangar_app USING (may_manage_schedule(person_id, repository));
CREATE POLICY with_schedule ON schedule_runs FOR SELECT TO hangar_app
  USING (EXISTS (SELECT FROM schedules c WHERE c.id = schedule_id));
GRANT SELECT ON schedules, schedule_runs TO hangar_app;

CREATE OR REPLACE VIEW api_schedules WITH (security_invoker) AS
  SELECT c.id, c.position, c.job->>'title' AS title, c.repository, (SELECT email FROM people WHERE id = c.person_id) AS person,
    c.cron, c.time_zone, c.job->>'prompt' AS prompt, c.job->'options'->>'model' AS model, c.job->'options'->>'effort' AS effort,
    c.suspend, c.resource_name AS resource, c.next_at AS next_run_at, c.stopped,
    ARRAY(SELECT jsonb_build_object('at', r.at, 'job_id', r.job_id, 'cause', coalesce(r.cause, d.cause),
        'phase', coalesce(d.phase, CASE WHEN r.is_skipped THEN 'Skipped' ELSE 'Refused' END), 'pull_request', s.pull_request)
      FROM schedule_runs r LEFT JOIN dispatches d ON d.id = r.job_id LEFT JOIN sessions s ON s.id = d.session_id
      WHERE r.schedule_id = c.id AND (r.job_id IS NULL OR d.id IS NOT NULL) ORDER BY r.position DESC) AS runs,
    c.job->'options'->>'agent' AS agent
  FROM schedules c;
GRANT SELECT ON api_schedules TO hangar_app;

-- The prompt stays out of the audit log, which has no retention.
CREATE OR REPLACE FUNCTION audit_schedule(action text, c schedules, actor uuid, detail jsonb) RETURNS void LANGUAGE sql AS $$
  INSERT INTO audit_log (action, person, asked_by, repository, dispatch_id, detail)
  VALUES (action, email_of(actor), email_of(c.person_id), c.repository, (detail->>'job')::uuid,
    jsonb_strip_nulls(jsonb_build_object('schedule', c.id, 'resource', c.resource_name) || detail - 'job'))
$$;

-- Returns why a schedule's person may not have jobs on its repository, or null if they may.
CREATE OR REPLACE FUNCTION schedule_access_refusal(c schedules) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT coalesce((SELECT not_on_roster(email) FROM people WHERE id = c.person_id AND role IS NULL),
    no_access(c.person_id, ARRAY(SELECT access_key(name, identity) FROM repositories WHERE name = c.repository)))
$$;

-- Stores a new or changed schedule, which also resumes a stopped one. Returns a refusal, or null.
CREATE OR REPLACE FUNCTION save_schedule(c schedules, actor uuid) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  was CONSTANT schedules := (SELECT mine FROM schedules mine WHERE id = c.id);
  refusal CONSTANT jsonb := CASE WHEN NOT EXISTS (SELECT FROM repositories WHERE name = c.repository)
    THEN repository_gone(c.repository) ELSE schedule_access_refusal(c) END;
BEGIN
  -- Nothing stands in the way of suspending.
  IF refusal IS NOT NULL AND (was.id IS NULL OR NOT c.suspend) THEN
    RETURN refusal;
  END IF;
  -- A change to the prompt must not lose a tick that has just become due.
  IF (was.cron, was.time_zone) = (c.cron, c.time_zone) THEN
    c.next_at := coalesce(was.next_at, c.next_at);
  END IF;
  INSERT INTO schedules (id, repository, person_id, cron, time_zone, job, suspend, next_at, saved_at, resource_name,
    resource_uid, generation)
  VALUES (c.id, c.repository, c.person_id, c.cron, c.time_zone, c.job, c.suspend, CASE WHEN NOT c.suspend THEN c.next_at END,
    clock_timestamp(), c.resource_name, c.resource_uid, c.generation)
  ON CONFLICT (id) DO UPDATE SET repository = c.repository, person_id = c.person_id, cron = c.cron, time_zone = c.time_zone,
    job = c.job, suspend = c.suspend, next_at = excluded.next_at, saved_at = excluded.saved_at, generation = c.generation,
    stopped = NULL;
  PERFORM audit_schedule(CASE WHEN was.id IS NULL THEN 'schedule.created' ELSE 'schedule.changed' END, c, actor,
    jsonb_build_object('cron', c.cron, 'time_zone', c.time_zone, 'suspend', c.suspend));
  PERFORM pg_notify('hangar_schedule', coalesce(c.resource_name, ''));
  RETURN NULL;
END $$;

-- `wanted` has the columns repository, cron, time_zone, next_at, job and suspend.
CREATE OR REPLACE FUNCTION app_create_schedule(schedule uuid, wanted jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  c schedules := jsonb_populate_record(NULL::schedules, wanted - '{resource_name, resource_uid, generation}'::text[]);
BEGIN
  c.id := schedule;
  c.person_id := lock_current_person();
  IF EXISTS (SELECT FROM schedules WHERE id = schedule) THEN
    RETURN cause('IdTaken', 'another schedule has this id');
  ELSIF (SELECT count(*) FROM schedules WHERE person_id = c.person_id AND resource_uid IS NULL) >= 100 THEN
    RETURN cause('TooManySchedules', 'a person may have 100 schedules; delete one first');
  END IF;
  RETURN coalesce(own_agent_refusal(c.repository, c.job->'options'->>'agent'), save_schedule(c, c.person_id));
END $$;
CALL expose('app_create_schedule', 'hangar_app');

-- Locks the current person, and then a schedule that they may see. Returns null if there is none.
CREATE OR REPLACE FUNCTION lock_schedule(schedule uuid) RETURNS schedules LANGUAGE sql AS $$
  SELECT lock_current_person();
  SELECT c FROM schedules c WHERE id = schedule AND may_manage_schedule(person_id, repository) FOR NO KEY UPDATE;
$$;

CREATE OR REPLACE FUNCTION schedule_change_refusal(c schedules) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT CASE WHEN c.id IS NULL THEN no_such('schedule') ELSE
    cause('DeclaredInKubernetes', 'this is the Schedule resource ' || c.resource_name || '; change or delete it with kubectl') END
$$;

CREATE OR REPLACE FUNCTION not_the_schedules_person() RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
  SELECT cause('NotTheJobsPerson', 'a schedule runs in its person''s name, so an admin may only suspend or delete it')
$$;

-- `wanted` has cron, time_zone and next_at, and has job and suspend if they change.
CREATE OR REPLACE FUNCTION app_change_schedule(schedule uuid, wanted jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  was CONSTANT schedules := lock_schedule(schedule);
  c CONSTANT schedules := jsonb_populate_record(was, (SELECT jsonb_object_agg(key, value) FROM jsonb_each(wanted)
    WHERE key IN ('cron', 'time_zone', 'next_at', 'job', 'suspend') AND value <> 'null'));
  only_suspends CONSTANT boolean := c.suspend AND (c.cron, c.time_zone, c.job) = (was.cron, was.time_zone, was.job);
BEGIN
  RETURN coalesce(schedule_change_refusal(was),
    CASE WHEN c.job <> was.job THEN own_agent_refusal(c.repository, c.job->'options'->>'agent') END,
    CASE WHEN was.person_id = required_person() OR only_suspends THEN save_schedule(c, required_person())
      ELSE not_the_schedules_person() END);
END $$;
CALL expose('app_change_schedule', 'hangar_app');

CREATE OR REPLACE FUNCTION delete_schedule(schedule uuid, actor uuid) RETURNS void LANGUAGE sql AS $$
  SELECT audit_schedule('schedule.removed', c, actor, '{}') FROM schedules c WHERE id = schedule FOR UPDATE;
  DELETE FROM schedules WHERE id = schedule;
$$;

CREATE OR REPLACE FUNCTION app_delete_schedule(schedule uuid) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  refusal CONSTANT jsonb := schedule_change_refusal(lock_schedule(schedule));
BEGIN
  PERFORM delete_schedule(schedule, required_person()) WHERE refusal IS NULL;
  RETURN refusal;
END $$;
CALL expose('app_delete_schedule', 'hangar_app');

CREATE OR REPLACE FUNCTION stop_schedule(c schedules, why jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  UPDATE schedules SET stopped = why, next_at = NULL WHERE id = c.id AND stopped IS DISTINCT FROM why;
  PERFORM audit_schedule('schedule.stopped', c, NULL, why), pg_notify('hangar_schedule', coalesce(c.resource_name, '')) WHERE FOUND;
END $$;

-- Stores a generation of a Schedule resource's spec, once, and returns {Ok: the schedule} or {Err: why not}. `wanted` is
-- {Err: cause} for a spec that is not valid. The spec before a refused one does not go on running.
CREATE OR REPLACE FUNCTION operator_put_schedule(uid text, resource text, spec_generation bigint, address text, wanted jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  was schedules;
  c schedules := jsonb_populate_record(NULL::schedules, coalesce(wanted->'Ok', '{}'));
  refusal jsonb;
BEGIN
  PERFORM lock_person(on_roster(address));
  SELECT * INTO was FROM schedules WHERE resource_uid = uid FOR NO KEY UPDATE;
  c.id := coalesce(was.id, gen_random_uuid());
  c.person_id := on_roster(address);
  c.resource_name := resource;
  c.resource_uid := uid;
  c.generation := spec_generation;
  IF (was.generation >= spec_generation) IS NOT TRUE THEN
    refusal := coalesce(wanted->'Err', CASE WHEN address IS NOT NULL AND c.person_id IS NULL THEN not_on_roster(address)
      ELSE save_schedule(c, NULL) END);
  END IF;
  IF refusal IS NOT NULL THEN
    PERFORM stop_schedule(was, refusal) WHERE was.id IS NOT NULL;
    -- With no generation, the row is known not to match its resource, so that not even Run now starts it.
    UPDATE schedules SET generation = NULL WHERE id = was.id AND generation IS NOT NULL;
    RETURN refused(refusal);
  END IF;
  RETURN ok((SELECT to_jsonb(stored) FROM api_schedules stored WHERE id = c.id));
END $$;
CALL expose('operator_put_schedule', 'hangar_operator');

CREATE OR REPLACE FUNCTION operator_drop_schedule(uid text) RETURNS void LANGUAGE sql AS $$
  SELECT delete_schedule(id, NULL) FROM schedules WHERE resource_uid = uid
$$;
CALL expose('operator_drop_schedule', 'hangar_operator');
