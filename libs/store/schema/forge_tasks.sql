-- The gateway's queue of calls to a forge's API, and the pull requests that those calls open.

-- Queues a task and returns its id. If the session already has an unfinished pull request task, asking for another
-- returns the id of that one.
CREATE OR REPLACE FUNCTION add_forge_task(name text, identity text, session uuid, kind text, detail jsonb) RETURNS uuid
LANGUAGE sql AS $$
  SELECT pg_notify('hangar_forge', '');
  INSERT INTO forge_tasks (repository, repository_identity, session_id, work)
  VALUES (name, identity, session, jsonb_build_object(kind, detail))
  ON CONFLICT (session_id) WHERE work ? 'pull_request' DO UPDATE SET session_id = session RETURNING id;
$$;

-- Returns what the gateway needs to call a Repository's forge.
CREATE OR REPLACE FUNCTION on_forge(repo repositories) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT jsonb_build_object('url', repo.url, 'credential', repo.credential, 'forge', repo.forge, 'issue_label', repo.issue_label,
    'mentions', repo.mentions)
$$;

CREATE OR REPLACE FUNCTION no_pull_requests(repo repositories) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT cause('NoPullRequests', format('the Repository %s has no pull requests; set its forge to GitHub, GitLab or Gitea', repo.name))
$$;

-- Queues the task that opens a session's pull request.
CREATE OR REPLACE FUNCTION ask_for_pull_request(s sessions, asker uuid, outcome text, checked jsonb) RETURNS uuid LANGUAGE sql AS $$
  UPDATE dispatches SET cause = cause('OpeningPullRequest', outcome || '; opening its pull request') WHERE id = s.id;
  SELECT add_forge_task(s.repository, s.repository_identity, s.id, 'pull_request', jsonb_build_object(
    'branch', s.branch, 'base', s.base_branch, 'asker', email_of(asker), 'outcome', outcome,
    'fallback_base', CASE WHEN s.base_source = 'inherited' THEN (repository_of(s)).default_branch END,
    'earlier', s.pull_number, 'page', page_of(s), 'story', story_of(s, checked)));
$$;

-- `chosen` has the title, the body and the draft flag, as far as the person gave them.
CREATE OR REPLACE FUNCTION app_ask_for_pull_request(session uuid, chosen jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  s sessions := lock_session((SELECT id FROM sessions WHERE id = session AND NOT job AND sees_session(id)));
  repo repositories := repository_of(s);
  refusal CONSTANT jsonb := CASE
    WHEN s.id IS NULL THEN no_such('session')
    WHEN repo.name IS NULL THEN repository_gone(s.repository)
    WHEN repo.forge = 'Plain' THEN no_pull_requests(repo)
    WHEN NOT EXISTS (SELECT FROM dispatches WHERE session_id = s.id AND commit IS NOT NULL AND branch IS NULL) AND NOT EXISTS (
      SELECT FROM branch_tips WHERE repository_identity = repo.identity AND branch = s.branch AND commit IS NOT NULL)
    THEN cause('NothingPushed', format('nothing has been pushed to %s yet', s.branch)) END;
  task uuid;
BEGIN
  IF refusal IS NOT NULL THEN
    RETURN refused(refusal);
  END IF;
  PERFORM read_soon((pull_request_of(s)).id);
  task := ask_for_pull_request(s, required_person(), NULL, NULL);
  UPDATE forge_tasks SET work = jsonb_set(work, '{pull_request, chosen}', chosen) WHERE id = task;
  RETURN ok(to_jsonb(task));
END $$;
CALL expose('app_ask_for_pull_request(uuid, jsonb)', 'hangar_app');

CREATE OR REPLACE FUNCTION app_ask_for_pull_request(session uuid) RETURNS jsonb LANGUAGE sql AS $$
  SELECT app_ask_for_pull_request(session, '{}')
$$;
CALL expose('app_ask_for_pull_request(uuid)', 'hangar_app');

CREATE OR REPLACE FUNCTION app_forge_task(task uuid) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT jsonb_build_object('ended', work IS NULL, 'trouble', trouble) FROM forge_tasks WHERE id = task AND sees_session(session_id)
$$;
CALL expose('app_forge_task', 'hangar_app');

-- Leases the oldest task of these kinds that is due, and returns it. The lease is longer than the gateway's timeout for
-- one attempt, so that two gateways do not work on the same task. The requests on one issue or pull request run in the
-- order in which they arrived, and so do its edits. A request that found its branch held waits until that hold has ended.
CREATE OR REPLACE FUNCTION gateway_next_task(kinds text[]) RETURNS jsonb LANGUAGE sql AS $$
  UPDATE forge_tasks t SET attempts = attempts + 1, due_at = now() + interval '2 minutes', waits_for = NULL
  WHERE id = (SELECT id FROM forge_tasks due WHERE work IS NOT NULL AND due_at <= now() AND work ?| kinds
      AND NOT EXISTS (SELECT FROM holds WHERE session_id = due.waits_for)
      AND NOT EXISTS (SELECT FROM forge_tasks earlier WHERE earlier.work IS NOT NULL
        AND earlier.repository_identity = due.repository_identity AND earlier.created_at < due.created_at
        AND (earlier.work->'trigger'->'number' = due.work->'trigger'->'number'
          OR earlier.work->'edit'->'number' = due.work->'edit'->'number'))
    ORDER BY created_at LIMIT 1 FOR UPDATE SKIP LOCKED)
  RETURNING jsonb_build_object('id', id, 'attempt', attempts, 'work', work,
    'repository', (SELECT on_forge(r) FROM repositories r WHERE name = t.repository AND identity = t.repository_identity),
    'written', (SELECT written FROM pull_requests
      WHERE repository_identity = t.repository_identity AND number = (t.work->'edit'->'number')::bigint))
$$;
CALL expose('gateway_next_task(text[])', 'hangar_gateway');

-- The first release's gateway knows only these kinds.
CREATE OR REPLACE FUNCTION gateway_next_task() RETURNS jsonb LANGUAGE sql AS $$
  SELECT gateway_next_task('{pull_request, comment, trigger}')
$$;
CALL expose('gateway_next_task()', 'hangar_gateway');

-- Applies the result of an attempt to open a pull request: it tells a session's room, or updates or ends a job. `ended`
-- is true if the task will not be retried.
CREATE OR REPLACE FUNCTION note_pull_request(t forge_tasks, outcome jsonb, ended boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  s sessions := lock_session(t.session_id);
  url text := outcome->'pull_request'->>'url';
  job_outcome text := t.work->'pull_request'->>'outcome';
  why text := outcome->>'trouble';
BEGIN
  -- The session may have moved on to its next branch since it asked.
  IF t.work->'pull_request'->>'branch' <> s.branch THEN
    RETURN;
  END IF;
  PERFORM record_pull_request(s, t.work->'pull_request', outcome) WHERE url IS NOT NULL;
  IF url IS DISTINCT FROM s.pull_request AND url IS NOT NULL THEN
    UPDATE sessions SET pull_request = url, pull_number = (outcome->'pull_request'->'number')::bigint WHERE id = s.id;
    PERFORM audit_session('pull_request.opened', s, on_roster(t.work->'pull_request'->>'asker'), outcome->'pull_request');
    PERFORM tell(room_of(s.id), 'The pull request is ' || url) WHERE NOT s.job;
  END IF;
  IF NOT s.job THEN
    PERFORM tell(room_of(s.id), 'No pull request was opened: ' || why) WHERE ended AND url IS NULL;
  ELSIF url IS NOT NULL THEN
    PERFORM end_dispatches(s.id, ARRAY['Running'], 'Succeeded', cause('Succeeded', format('%s; the pull request is %s', job_outcome, url)));
  ELSIF ended THEN
    PERFORM end_dispatches(s.id, ARRAY['Running'], 'Failed', cause('PullRequestFailed', format('%s, but no pull request was opened: %s', job_outcome, why)));
  ELSE
    UPDATE dispatches SET cause = cause('OpeningPullRequest', format('%s; its pull request must wait: %s', job_outcome, why))
    WHERE id = s.id AND phase = 'Running';
  END IF;
END $$;

-- Records the result of an attempt at a task. `outcome` may have `pull_request` on success, or `trouble` on failure,
-- with `retry_seconds` if the task should be retried. No retry is scheduled later than six hours after the task was
-- created, unless the task only waits for a branch.
CREATE OR REPLACE FUNCTION gateway_end_attempt(task uuid, attempt integer, outcome jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  t forge_tasks;
  retry_at timestamptz := now() + (outcome->>'retry_seconds')::bigint * interval '1 second';
  ended boolean;
BEGIN
  PERFORM lock_session(session_id) FROM forge_tasks WHERE id = task;
  SELECT * INTO t FROM forge_tasks WHERE id = task AND attempts = attempt AND work IS NOT NULL FOR UPDATE;
  IF NOT FOUND THEN
    RETURN;
  END IF;
  ended := (retry_at < t.created_at + interval '6 hours') IS NOT TRUE AND t.waits_for IS NULL;
  UPDATE forge_tasks SET trouble = outcome->>'trouble', due_at = coalesce(retry_at, now()), work = CASE WHEN NOT ended THEN work END
  WHERE id = task;
  PERFORM note_pull_request(t, outcome, ended) WHERE t.work ? 'pull_request';
  PERFORM note_edit(t, outcome) WHERE t.work ? 'edit' AND ended;
  INSERT INTO audit_log (action, repository, repository_identity, session_id, detail)
  SELECT 'forge.failed', t.repository, t.repository_identity, t.session_id, jsonb_build_object('task', kind, 'message', outcome->'trouble')
  FROM jsonb_object_keys(t.work) kind WHERE ended AND outcome->>'trouble' IS NOT NULL;
  DELETE FROM forge_tasks WHERE id IN (
    SELECT id FROM forge_tasks WHERE work IS NULL AND created_at < now() - interval '1 day' FOR UPDATE SKIP LOCKED);
END $$;
CALL expose('gateway_end_attempt', 'hangar_gateway');
