-- What the gateway has to do at a forge's API: pull requests, comments, and checking what a webhook asks for.

CREATE TABLE forge_tasks (
  id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
  repository text NOT NULL,
  repository_identity text NOT NULL,
  session_id uuid REFERENCES sessions,
  -- One object, whose key is the task's kind. It is dropped when the task ends.
  work jsonb,
  attempts integer NOT NULL DEFAULT 0,
  -- While a gateway has it, this is when its lease lapses.
  due_at timestamptz NOT NULL DEFAULT now(),
  -- Why the last attempt failed.
  trouble text,
  created_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX ON forge_tasks (due_at) WHERE work IS NOT NULL;
CREATE INDEX ON forge_tasks (created_at) WHERE work IS NULL;
CREATE UNIQUE INDEX one_pull_request_task ON forge_tasks (session_id) WHERE work ? 'pull_request';
CALL secure('forge_tasks');

-- Each label, comment or review that has been decided, by the forge's id for it. A delivery's own id would
-- not do: it is not signed, and Gitea gives a redelivery a new one.
CREATE TABLE forge_triggers (
  repository_identity text NOT NULL,
  key text NOT NULL,
  -- The issue or pull request that it was on.
  number bigint NOT NULL,
  job_id uuid UNIQUE REFERENCES sessions,
  PRIMARY KEY (repository_identity, key)
);
CALL secure('forge_triggers');

CREATE FUNCTION add_forge_task(name text, identity text, session uuid, kind text, detail jsonb) RETURNS uuid
LANGUAGE sql AS $$
  SELECT pg_notify('hangar_forge', '');
  INSERT INTO forge_tasks (repository, repository_identity, session_id, work)
  VALUES (name, identity, session, jsonb_build_object(kind, detail))
  ON CONFLICT (session_id) WHERE work ? 'pull_request' DO UPDATE SET session_id = session RETURNING id;
$$;

-- Nothing that was said in a private room goes into the task.
CREATE FUNCTION ask_for_pull_request(s sessions, asker uuid, outcome text, checked jsonb) RETURNS uuid LANGUAGE sql AS $$
  UPDATE dispatches SET cause = cause('OpeningPullRequest', outcome || '; opening its pull request') WHERE id = s.id;
  SELECT add_forge_task(s.repository, s.repository_identity, s.id, 'pull_request', jsonb_build_object(
    'branch', s.branch, 'base', s.base_branch, 'asker', email_of(asker), 'outcome', outcome,
    'page', CASE WHEN s.job THEN '/jobs/' || s.id ELSE '/rooms/' || room_of(s.id) END,
    'story', (SELECT jsonb_build_object('title', name, 'issue', s.issue, 'check', checked,
        'request', (SELECT prompt FROM dispatches WHERE session_id = s.id ORDER BY position LIMIT 1),
        'summary', (SELECT reply FROM dispatches WHERE session_id = s.id AND reply <> '' AND phase <> 'Failed'
          ORDER BY position DESC LIMIT 1))
      FROM rooms WHERE session_id = s.id)));
$$;

CREATE FUNCTION app_ask_for_pull_request(session uuid) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  s sessions := lock_session((SELECT id FROM sessions WHERE id = session AND NOT job AND sees_session(id)));
  repo repositories := repository_of(s);
BEGIN
  RETURN CASE
    WHEN s.id IS NULL THEN refused(no_such('session'))
    WHEN repo.name IS NULL THEN refused(repository_gone(s.repository))
    WHEN repo.forge = 'Plain' THEN refused(cause('NoPullRequests',
      format('the Repository %s has no pull requests; set its forge to GitHub or Gitea', repo.name)))
    WHEN NOT EXISTS (SELECT FROM dispatches WHERE session_id = s.id AND commit IS NOT NULL) AND NOT EXISTS (
      SELECT FROM branch_tips WHERE repository_identity = repo.identity AND branch = s.branch AND commit IS NOT NULL)
    THEN refused(cause('NothingPushed', format('nothing has been pushed to %s yet', s.branch)))
    ELSE ok(to_jsonb(ask_for_pull_request(s, required_person(), NULL, NULL))) END;
END $$;
CALL expose('app_ask_for_pull_request', 'hangar_app');

CREATE FUNCTION app_forge_task(task uuid) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT jsonb_build_object('ended', work IS NULL, 'trouble', trouble) FROM forge_tasks WHERE id = task AND sees_session(session_id)
$$;
CALL expose('app_forge_task', 'hangar_app');

-- For a webhook that was signed with that credential's secret. Gives why it asks for nothing.
-- The forge may know itself by another host name, so only the path counts.
CREATE FUNCTION app_note_trigger(signed_for text, path text, labels text[], asked jsonb) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  repo repositories := (SELECT r FROM repositories r WHERE credential = signed_for AND issue_label IS NOT NULL
    AND forge <> 'Plain' AND right(identity, length(path) + 1) = '/' || lower(path) ORDER BY name LIMIT 1);
BEGIN
  IF repo.name IS NULL THEN
    RETURN format('no Repository for %s has the credential %s, a forge, and issues', path, signed_for);
  ELSIF labels IS NOT NULL AND NOT EXISTS (SELECT FROM unnest(labels) label WHERE lower(label) = lower(repo.issue_label)) THEN
    RETURN format('the issue has neither a mention nor the label %s', repo.issue_label);
  END IF;
  PERFORM add_forge_task(repo.name, repo.identity, NULL, 'trigger', asked);
  RETURN NULL;
END $$;
CALL expose('app_note_trigger', 'hangar_app');

CREATE FUNCTION comment_on(s sessions, number bigint, news text, summary text) RETURNS void LANGUAGE sql AS $$
  SELECT add_forge_task(s.repository, s.repository_identity, NULL, 'comment', jsonb_build_object('number', number,
    'news', news, 'summary', summary, 'page', (SELECT '/jobs/' || id FROM dispatches WHERE id = s.id)))
$$;

-- An issue may be public, and a failure's message can quote any program's output.
CREATE FUNCTION report_to_forge(d dispatches) RETURNS void LANGUAGE sql AS $$
  SELECT comment_on(s, number, format('%s: %s', d.phase, d.cause->>CASE d.phase WHEN 'Succeeded' THEN 'message' ELSE 'reason' END), d.reply)
  FROM forge_triggers JOIN sessions s ON s.id = job_id WHERE job_id = d.id
$$;

-- The one exception to the rule on nobody's branches: a follow-up continues what its own issue's job created.
CREATE FUNCTION draft_follow_up(s sessions, pull bigint) RETURNS sessions LANGUAGE plpgsql AS $$
BEGIN
  SELECT j.branch, j.base_branch, j.issue INTO s.branch, s.base_branch, s.issue FROM sessions j
  WHERE j.repository_identity = s.repository_identity AND j.issue IS NOT NULL AND j.pull_number = pull AND (
    SELECT bool_and(creator.issue IS NOT DISTINCT FROM j.issue) FROM creations c JOIN sessions creator ON creator.id = c.session_id
    WHERE (c.repository_identity, c.branch) = (j.repository_identity, j.branch))
    AND NOT EXISTS (SELECT FROM sessions WHERE (repository_identity, branch) = (j.repository_identity, j.branch) AND took_branch AND state <> 'refused')
  LIMIT 1;
  RETURN s;
END $$;

-- Decides a trigger that the gateway has checked with the forge, once. False if it must wait for another job.
-- The ruling has {key, sender, number, on_pull, may_write, is_comment} and either a refusal or {title, prompt, brief}.
CREATE FUNCTION gateway_decide_trigger(task uuid, ruling jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  repo repositories := (SELECT r FROM forge_tasks t JOIN repositories r ON (r.name, r.identity) = (t.repository, t.repository_identity)
    WHERE t.id = task AND work ? 'trigger');
  place bigint := ruling->'number';
  s sessions := draft_job(gen_random_uuid(), repo, NULL, NULL, false);
  refusal jsonb;
BEGIN
  PERFORM lock_repository(repo.identity);
  IF repo.name IS NULL OR EXISTS (SELECT FROM forge_triggers WHERE repository_identity = repo.identity AND key = ruling->>'key') THEN
    RETURN true;
  END IF;
  s.issue := place;
  IF (ruling->'on_pull')::boolean THEN
    s := draft_follow_up(s, place);
  END IF;
  refusal := coalesce(nullif(ruling->'refusal', 'null'), CASE
    WHEN s.branch IS NULL THEN cause('NotAnIssuesBranch', 'Hangar follows up only on pull requests that it opened for an issue, until an admin takes them')
    WHEN NOT (ruling->'on_pull')::boolean AND EXISTS (
      SELECT FROM sessions WHERE repository_identity = repo.identity AND issue = place AND state = 'open')
    THEN cause('AlreadyWorking', 'a job for this issue has not ended yet') END);
  IF refusal IS NULL AND EXISTS (SELECT FROM holds h JOIN sessions holder ON holder.id = h.session_id
      WHERE h.repository_identity = repo.identity AND h.branch = s.branch AND holder.issue IS NOT NULL) THEN
    RETURN false;
  END IF;
  refusal := coalesce(refusal, open_job(s, false, ruling->>'title', ruling->>'prompt', ruling->>'brief', gen_random_uuid()));

  INSERT INTO forge_triggers VALUES (repo.identity, ruling->>'key', place, CASE WHEN refusal IS NULL THEN s.id END);
  INSERT INTO audit_log (action, repository, repository_identity, branch, dispatch_id, detail)
  SELECT CASE WHEN refusal IS NULL THEN 'trigger.accepted' ELSE 'trigger.refused' END, repo.name, repo.identity,
    CASE WHEN refusal IS NULL THEN s.branch END, CASE WHEN refusal IS NULL THEN s.id END,
    jsonb_build_object('sender', ruling->'sender', 'number', place, 'key', ruling->'key') || coalesce(refusal, '{}');
  -- A stranger gets no answer, and neither does a label that came along with a mention.
  PERFORM comment_on(s, place, CASE WHEN refusal IS NULL THEN 'Working on it' ELSE 'Nothing ran: ' || (refusal->>'message') END, NULL)
  WHERE (ruling->'may_write')::boolean AND ((ruling->'is_comment')::boolean OR refusal->>'reason' IS DISTINCT FROM 'AlreadyWorking');
  RETURN true;
END $$;
CALL expose('gateway_decide_trigger', 'hangar_gateway');

-- The lease is longer than a gateway lets an attempt take.
CREATE FUNCTION gateway_next_task() RETURNS jsonb LANGUAGE sql AS $$
  UPDATE forge_tasks t SET attempts = attempts + 1, due_at = now() + interval '2 minutes'
  WHERE id = (SELECT id FROM forge_tasks WHERE work IS NOT NULL AND due_at <= now() ORDER BY created_at LIMIT 1 FOR UPDATE SKIP LOCKED)
  RETURNING jsonb_build_object('id', id, 'attempt', attempts, 'work', work, 'repository', (
    SELECT jsonb_build_object('url', url, 'credential', credential, 'forge', forge, 'issue_label', issue_label)
    FROM repositories WHERE name = t.repository AND identity = t.repository_identity))
$$;
CALL expose('gateway_next_task', 'hangar_gateway');

CREATE FUNCTION note_pull_request(t forge_tasks, outcome jsonb, ended boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  s sessions := lock_session(t.session_id);
  url text := outcome->'pull_request'->>'url';
  pushed text := t.work->'pull_request'->>'outcome';
  why text := outcome->>'trouble';
BEGIN
  IF url IS DISTINCT FROM s.pull_request AND url IS NOT NULL THEN
    UPDATE sessions SET pull_request = url, pull_number = (outcome->'pull_request'->'number')::bigint WHERE id = s.id;
    PERFORM audit_session('pull_request.opened', s, on_roster(t.work->'pull_request'->>'asker'), outcome->'pull_request');
    PERFORM tell(room_of(s.id), 'The pull request is ' || url) WHERE NOT s.job;
  END IF;
  IF NOT s.job THEN
    PERFORM tell(room_of(s.id), 'No pull request was opened: ' || why) WHERE ended AND url IS NULL;
  ELSIF url IS NOT NULL THEN
    PERFORM end_dispatches(s.id, ARRAY['Running'], 'Succeeded', cause('Succeeded', format('%s; the pull request is %s', pushed, url)));
  ELSIF ended THEN
    PERFORM end_dispatches(s.id, ARRAY['Running'], 'Failed', cause('PullRequestFailed', format('%s, but no pull request was opened: %s', pushed, why)));
  ELSE
    UPDATE dispatches SET cause = cause('OpeningPullRequest', format('%s; its pull request must wait: %s', pushed, why))
    WHERE id = s.id AND phase = 'Running';
  END IF;
END $$;

-- The outcome may have a pull_request, or trouble, and with that retry_seconds. After six hours a task is given up.
CREATE FUNCTION gateway_end_attempt(task uuid, attempt integer, outcome jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  t forge_tasks;
  again timestamptz := now() + (outcome->>'retry_seconds')::bigint * interval '1 second';
  ended boolean;
BEGIN
  PERFORM lock_session(session_id) FROM forge_tasks WHERE id = task;
  SELECT * INTO t FROM forge_tasks WHERE id = task AND attempts = attempt AND work IS NOT NULL FOR UPDATE;
  IF NOT FOUND THEN
    RETURN;
  END IF;
  ended := (again < t.created_at + interval '6 hours') IS NOT TRUE;
  UPDATE forge_tasks SET trouble = outcome->>'trouble', due_at = coalesce(again, now()), work = CASE WHEN NOT ended THEN work END
  WHERE id = task;
  PERFORM note_pull_request(t, outcome, ended) WHERE t.work ? 'pull_request';
  INSERT INTO audit_log (action, repository, repository_identity, session_id, detail)
  SELECT 'forge.failed', t.repository, t.repository_identity, t.session_id, jsonb_build_object('task', kind, 'message', outcome->'trouble')
  FROM jsonb_object_keys(t.work) kind WHERE ended AND outcome->>'trouble' IS NOT NULL;
  DELETE FROM forge_tasks WHERE id IN (
    SELECT id FROM forge_tasks WHERE work IS NULL AND created_at < now() - interval '1 day' FOR UPDATE SKIP LOCKED);
END $$;
CALL expose('gateway_end_attempt', 'hangar_gateway');
