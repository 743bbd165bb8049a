-- Jobs that start from a label, a comment or a review on the forge.

-- Finds the Repository on which a webhook can start a job. It is matched by its path alone, since the forge may call itself
-- by another host name.
CREATE OR REPLACE FUNCTION triggered_repository(signed_for text, path text) RETURNS repositories LANGUAGE sql STABLE AS $$
  SELECT r FROM repositories r WHERE credential = signed_for AND issue_label IS NOT NULL
    AND forge <> 'Plain' AND right(identity, length(path) + 1) = '/' || lower(path) ORDER BY length(identity), name LIMIT 1
$$;

CREATE OR REPLACE FUNCTION app_forge_mentions(signed_for text, path text) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT to_jsonb(coalesce((triggered_repository(signed_for, path)).mentions, '{claude}'))
$$;
CALL expose('app_forge_mentions', 'hangar_app');

-- Queues a webhook's trigger for the gateway to check. `signed_for` names the credential whose secret signed the
-- webhook. Returns why the webhook was ignored, or null if it was queued.
CREATE OR REPLACE FUNCTION app_note_trigger(signed_for text, path text, labels text[], asked jsonb) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  repo repositories := triggered_repository(signed_for, path);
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

-- Queues a comment on the issue or pull request that triggered a job.
CREATE OR REPLACE FUNCTION comment_on_trigger(s sessions, number bigint, on_pull boolean, news text, summary text) RETURNS void
LANGUAGE sql AS $$
  SELECT add_forge_task(s.repository, s.repository_identity, NULL, 'comment', jsonb_build_object('number', number,
    'on_pull', on_pull, 'news', news, 'summary', summary, 'page', (SELECT '/jobs/' || id FROM dispatches WHERE id = s.id)))
$$;

CREATE OR REPLACE FUNCTION comment_on_pull_request(s sessions, news text, summary text) RETURNS void LANGUAGE sql AS $$
  SELECT add_forge_task(s.repository, s.repository_identity, NULL, 'comment', jsonb_build_object('number', s.pull_number,
    'on_pull', true, 'news', news, 'summary', summary, 'page', page_of(s)))
$$;

-- Comments with a job's result on the issue or pull request that triggered it. Unless the job succeeded, the comment
-- has the cause's reason and not its message: the issue may be public, and the message can quote any program's output.
CREATE OR REPLACE FUNCTION report_to_forge(d dispatches) RETURNS void LANGUAGE sql AS $$
  SELECT comment_on_trigger(s, number, on_pull,
    format('%s: %s', d.phase, d.cause->>CASE d.phase WHEN 'Succeeded' THEN 'message' ELSE 'reason' END), d.reply)
  FROM forge_triggers JOIN sessions s ON s.id = job_id WHERE job_id = d.id
$$;

-- Points a draft job at the branch of a pull request that Hangar opened for an issue. The branch is null if there is no
-- such pull request, or if an admin has taken its branch.
-- Normally no one may continue a branch that a sandbox with no person created. This is the only exception: a follow-up
-- may continue a branch that a job for the same issue created.
CREATE OR REPLACE FUNCTION draft_follow_up(s sessions, pull bigint) RETURNS sessions LANGUAGE plpgsql AS $$
BEGIN
  SELECT j.branch, j.base_branch, j.issue, CASE WHEN agent_refusal(j.repository, j.agent) IS NULL THEN j.agent END
  INTO s.branch, s.base_branch, s.issue, s.agent FROM sessions j
  WHERE j.repository_identity = s.repository_identity AND j.issue IS NOT NULL AND j.pull_number = pull AND (
    SELECT bool_and(creator.issue IS NOT DISTINCT FROM j.issue) FROM creations c JOIN sessions creator ON creator.id = c.session_id
    WHERE (c.repository_identity, c.branch) = (j.repository_identity, j.branch))
    AND NOT EXISTS (SELECT FROM sessions WHERE (repository_identity, branch) = (j.repository_identity, j.branch) AND took_branch AND state <> 'refused')
  LIMIT 1;
  RETURN s;
END $$;

-- Starts a job for a trigger that the gateway has checked with the forge, or refuses it. Each trigger is decided only
-- once. Returns false if the trigger must wait for another job to end.
-- `ruling` has {key, sender, number, on_pull, may_write, is_comment}, and either {refusal} or {title, prompt, brief, agent}.
CREATE OR REPLACE FUNCTION gateway_decide_trigger(task uuid, ruling jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  repo repositories := (SELECT r FROM forge_tasks t JOIN repositories r ON (r.name, r.identity) = (t.repository, t.repository_identity)
    WHERE t.id = task AND work ? 'trigger');
  issue_or_pull bigint := (ruling->>'number')::bigint;
  s sessions := draft_job(gen_random_uuid(), repo, NULL, NULL, false);
  refusal jsonb;
BEGIN
  PERFORM lock_repository(repo.identity);
  IF repo.name IS NULL OR EXISTS (SELECT FROM forge_triggers WHERE repository_identity = repo.identity AND key = ruling->>'key') THEN
    RETURN true;
  END IF;
  s.issue := issue_or_pull;
  IF (ruling->'on_pull')::boolean THEN
    s := draft_follow_up(s, issue_or_pull);
  END IF;
  s.agent := coalesce(ruling->>'agent', s.agent);
  refusal := coalesce(nullif(ruling->'refusal', 'null'), CASE
    WHEN s.branch IS NULL THEN cause('NotAnIssuesBranch', 'without the Repository''s pullRequests.followReviews, Hangar '
      'follows up only on pull requests that it opened for an issue, until an admin takes them')
    WHEN NOT (ruling->'on_pull')::boolean AND EXISTS (
      SELECT FROM sessions WHERE repository_identity = repo.identity AND issue = issue_or_pull AND state = 'open')
    THEN cause('AlreadyWorking', 'a job for this issue has not ended yet') END);
  UPDATE forge_tasks t SET waits_for = holder.id FROM holds h JOIN sessions holder ON holder.id = h.session_id
  WHERE t.id = task AND refusal IS NULL
    AND h.repository_identity = repo.identity AND h.branch = s.branch AND holder.issue IS NOT NULL;
  IF FOUND THEN
    RETURN false;
  END IF;
  refusal := coalesce(refusal, open_job(s, false, ruling->>'title', ruling->>'prompt', ruling->>'brief', gen_random_uuid()));

  INSERT INTO forge_triggers (repository_identity, key, number, on_pull, job_id)
  VALUES (repo.identity, ruling->>'key', issue_or_pull, (ruling->'on_pull')::boolean, CASE WHEN refusal IS NULL THEN s.id END);
  INSERT INTO audit_log (action, repository, repository_identity, branch, dispatch_id, detail)
  SELECT CASE WHEN refusal IS NULL THEN 'trigger.accepted' ELSE 'trigger.refused' END, repo.name, repo.identity,
    CASE WHEN refusal IS NULL THEN s.branch END, CASE WHEN refusal IS NULL THEN s.id END,
    jsonb_build_object('sender', ruling->'sender', 'number', issue_or_pull, 'key', ruling->'key') || coalesce(refusal, '{}');
  -- A sender without write access gets no reply. A label gets none either if the issue's job is already running, which
  -- happens when the label arrives together with a mention.
  PERFORM comment_on_trigger(s, issue_or_pull, (ruling->'on_pull')::boolean,
    CASE WHEN refusal IS NULL THEN 'Working on it' ELSE 'Nothing ran: ' || (refusal->>'message') END, NULL)
  WHERE (ruling->'may_write')::boolean AND ((ruling->'is_comment')::boolean OR refusal->>'reason' IS DISTINCT FROM 'AlreadyWorking');
  RETURN true;
END $$;
CALL expose('gateway_decide_trigger', 'hangar_gateway');
