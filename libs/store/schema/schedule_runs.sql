-- Running schedules. The operator works out when the next tick is, and these functions decide what a tick does.

-- Returns why a schedule must stop, or null. A job that was cancelled counts neither as a failure nor as a success.
CREATE OR REPLACE FUNCTION stop_cause(c schedules) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT coalesce(schedule_access_refusal(c), (
    SELECT cause('FailedRepeatedly', 'its last five runs failed; put the cause right, and then resume it') FROM (
      SELECT d.phase FROM schedule_runs r LEFT JOIN dispatches d ON d.id = r.job_id
      WHERE r.schedule_id = c.id AND r.at > c.saved_at AND NOT r.is_skipped
        AND (d.id IS NULL OR d.phase IN ('Succeeded', 'Failed')) ORDER BY r.position DESC LIMIT 5) latest
    HAVING count(*) FILTER (WHERE phase IS DISTINCT FROM 'Succeeded') = 5))
$$;

CREATE OR REPLACE FUNCTION unfinished_run(c schedules) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT cause('AlreadyWorking', 'its last job has not ended yet') FROM schedule_runs r JOIN dispatches d ON d.id = r.job_id
  WHERE r.schedule_id = c.id AND d.finished_at IS NULL LIMIT 1
$$;

CREATE OR REPLACE FUNCTION open_pull_requests(c schedules) RETURNS TABLE (pull uuid, address text, run_position bigint)
LANGUAGE sql STABLE AS $$
  SELECT p.id, s.pull_request, r.position FROM schedule_runs r JOIN sessions s ON s.id = r.job_id, pull_request_of(s) p
  WHERE r.schedule_id = c.id AND p.standing->>'state' = 'open'
$$;

CREATE OR REPLACE FUNCTION open_pull_request_of(c schedules) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT cause('PullRequestOpen', format('its pull request %s is still open; merge or close that', address))
  FROM open_pull_requests(c) ORDER BY run_position DESC LIMIT 1
$$;

-- Records a run, and forgets the oldest. Skipped ticks are counted apart, so that they cannot push out the job that they
-- wait for.
CREATE OR REPLACE FUNCTION record_run(c schedules, due timestamptz, started uuid, why jsonb, skipped boolean) RETURNS void
LANGUAGE sql AS $$
  INSERT INTO schedule_runs (schedule_id, due_at, job_id, cause, is_skipped) VALUES (c.id, due, started, why, skipped);
  DELETE FROM schedule_runs WHERE position IN (SELECT position FROM schedule_runs WHERE schedule_id = c.id AND is_skipped = skipped
    ORDER BY position DESC OFFSET CASE WHEN skipped THEN 3 ELSE 10 END);
  SELECT pg_notify('hangar_schedule', coalesce(c.resource_name, ''));
$$;

-- Starts one job. `due` is null if its person asked for it. Returns a refusal, or null.
CREATE OR REPLACE FUNCTION start_run(c schedules, started uuid, due timestamptz) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  refusal CONSTANT jsonb := coalesce(agent_refusal(c.repository, c.job->'options'->>'agent'),
    submit_job(started, c.repository, c.person_id, NULL, false, c.job->>'title', c.job->>'prompt', c.job->>'brief'));
BEGIN
  IF refusal IS NULL THEN
    PERFORM apply_options(started, (c.job->'options') - 'attachments');
    PERFORM tell(room_of(started), format('This job is a run of the schedule `%s` (%s).', c.cron, c.time_zone));
    PERFORM record_run(c, due, started, NULL, false);
    PERFORM audit_schedule('schedule.ran', c, CASE WHEN due IS NULL THEN c.person_id END,
      jsonb_build_object('job', started, 'due_at', due));
  END IF;
  RETURN refusal;
END $$;

-- Stops the schedules that must stop. Then lists those that have a next tick or a resource, with the database's time, which
-- is the one clock that every leader shares.
CREATE OR REPLACE FUNCTION operator_review_schedules() RETURNS jsonb LANGUAGE sql AS $$
  SELECT stop_schedule(c, stop_cause(c)) FROM schedules c
  WHERE next_at IS NOT NULL AND stop_cause(c) IS NOT NULL FOR NO KEY UPDATE SKIP LOCKED;
  SELECT jsonb_build_object('now', now(), 'schedules', ARRAY(
    SELECT jsonb_build_object('id', id, 'cron', cron, 'time_zone', time_zone, 'next_at', next_at, 'generation', generation,
      'resource', CASE WHEN resource_uid IS NOT NULL THEN jsonb_build_object('name', resource_name, 'uid', resource_uid) END)
    FROM schedules WHERE next_at IS NOT NULL OR resource_uid IS NOT NULL ORDER BY next_at));
$$;
CALL expose('operator_review_schedules', 'hangar_operator');

-- Handles the tick `due`, and moves the schedule on to `following` in the same transaction. So of two operators that send the
-- same tick, only one has any effect. `timing` is the expression and the zone from which `following` was worked out.
CREATE OR REPLACE FUNCTION operator_tick_schedule(schedule uuid, due timestamptz, following timestamptz, timing text[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  c schedules;
  skip jsonb;
  refusal jsonb;
BEGIN
  PERFORM lock_person(person_id) FROM schedules WHERE id = schedule;
  UPDATE schedules SET next_at = following
  WHERE id = schedule AND next_at = due AND due <= now() AND following > due AND ARRAY[cron, time_zone] = timing RETURNING * INTO c;
  -- A server whose clock is behind can store a tick that has just run.
  IF NOT FOUND OR EXISTS (SELECT FROM schedule_runs WHERE schedule_id = schedule AND due_at = due) THEN
    RETURN;
  ELSIF stop_cause(c) IS NOT NULL THEN
    PERFORM stop_schedule(c, stop_cause(c));
    RETURN;
  END IF;
  skip := coalesce(unfinished_run(c), open_pull_request_of(c));
  -- Hangar stops reading a quiet pull request after a month, and would then never learn that this one has been closed.
  PERFORM read_soon(pull) FROM open_pull_requests(c);
  refusal := coalesce(skip, start_run(c, gen_random_uuid(), due));
  PERFORM record_run(c, due, NULL, refusal, skip IS NOT NULL) WHERE refusal IS NOT NULL;
END $$;
CALL expose('operator_tick_schedule', 'hangar_operator');

-- Runs a schedule once for its person, even if it is suspended or stopped, or its pull request is open.
CREATE OR REPLACE FUNCTION app_run_schedule(schedule uuid, started uuid) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  c CONSTANT schedules := lock_schedule(schedule);
BEGIN
  RETURN CASE
    WHEN c.id IS NULL THEN no_such('schedule')
    WHEN c.person_id IS DISTINCT FROM required_person() THEN not_the_schedules_person()
    WHEN c.resource_uid IS NOT NULL AND c.generation IS NULL THEN c.stopped
    ELSE coalesce(unfinished_run(c), start_run(c, started, NULL)) END;
END $$;
CALL expose('app_run_schedule', 'hangar_app');

-- A tick that is due in a restored database may have run after the backup was taken.
CREATE OR REPLACE FUNCTION skip_due_ticks(why jsonb) RETURNS void LANGUAGE sql AS $$
  SELECT record_run(c, next_at, NULL, why, true) FROM schedules c
  WHERE next_at <= now() AND NOT EXISTS (SELECT FROM schedule_runs WHERE schedule_id = c.id AND due_at = c.next_at)
$$;
