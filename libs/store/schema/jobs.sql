-- The life cycle of a job: submitting it, delivering its work and ending it.

CREATE OR REPLACE FUNCTION generated_job_branch(id uuid) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT 'hangar/job/' || left(id::text, 8) || right(id::text, 8)
$$;

-- Builds a job's row for the sessions table, without storing it.
CREATE OR REPLACE FUNCTION draft_job(id uuid, repo repositories, person uuid, branch text, take boolean) RETURNS sessions
LANGUAGE plpgsql AS $$
DECLARE
  s sessions := draft_session(repo, person, coalesce(branch, generated_job_branch(id)), NULL, take);
BEGIN
  s.id := id;
  s.job := true;
  s.resource_name := web_name(id);
  RETURN s;
END $$;

-- Takes the hold on the job's branch and queues its dispatch. Returns the cause of a refusal, or null on success.
CREATE OR REPLACE FUNCTION open_job(s sessions, named boolean, title text, prompt text, brief text, message uuid) RETURNS jsonb
LANGUAGE sql AS $$
  SELECT coalesce(open_session(s, repository_of(s), named, title, NULL),
    queue_dispatch(s.id, s.id, s.person_id, prompt, brief, s.resource_name, s.resource_uid, message))
$$;

CREATE OR REPLACE FUNCTION submit_job(id uuid, repository text, person uuid, branch text, take boolean, title text, prompt text,
  brief text, private uuid DEFAULT NULL, message uuid DEFAULT gen_random_uuid(), resource text DEFAULT NULL,
  uid text DEFAULT NULL) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  repo repositories := (SELECT r FROM repositories r WHERE name = repository);
  s sessions := draft_job(id, repo, person, branch, take);
BEGIN
  IF repo.name IS NULL THEN
    RETURN repository_gone(repository);
  END IF;
  s.private_room := private;
  s.resource_name := coalesce(resource, s.resource_name);
  s.resource_uid := uid;
  RETURN open_job(s, branch IS NOT NULL, title, prompt, brief, message);
END $$;

CREATE OR REPLACE FUNCTION app_submit_job(id uuid, repository text, branch text, take boolean, title text, prompt text, brief text)
RETURNS jsonb LANGUAGE sql AS $$
  SELECT submit_job(id, repository, lock_current_person(), branch, take, title, prompt, brief)
$$;
CALL expose('app_submit_job(uuid, text, text, boolean, text, text, text)', 'hangar_app');

CREATE OR REPLACE FUNCTION operator_register_job(uid text, resource text, repository text, address text, branch text,
  take boolean, title text, prompt text, brief text) RETURNS jsonb LANGUAGE sql AS $$
  SELECT lock_person(on_roster(address));
  SELECT lock_repository(identity) FROM repositories WHERE name = $3;
  SELECT CASE WHEN EXISTS (SELECT FROM dispatches WHERE resource_uid = uid) THEN NULL
    WHEN address IS NOT NULL AND on_roster(address) IS NULL THEN not_on_roster(address)
    ELSE submit_job(gen_random_uuid(), $3, on_roster(address), $5, take, title, prompt, brief, resource => resource, uid => uid) END;
$$;
CALL expose('operator_register_job(text, text, text, text, text, boolean, text, text, text)', 'hangar_operator');

-- Issues the delivery grant with which a job's companion pushes once. The companion generates the grant's token, so
-- repeating a request changes nothing. A grant with a new token replaces the previous grant.
CREATE OR REPLACE FUNCTION companion_grant(token bytea, dispatch uuid, grant_hash bytea, from_commit text, to_commit text)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  box sandboxes := lock_sandbox(token);
  s sessions := lock_session(box.session_id);
  turn dispatches := claimed_dispatch(token, dispatch);
BEGIN
  IF turn.phase IS DISTINCT FROM 'Running' OR NOT s.job THEN
    RETURN not_claimed();
  ELSIF s.agentless IS NOT NULL THEN
    RETURN no_agent();
  ELSIF turn.cancel_requested THEN
    RETURN cause('Cancelled', 'cancelled before it pushed its work');
  END IF;
  INSERT INTO delivery_grants AS g (dispatch_id, token_hash, sandbox_id, branch, old_commit, new_commit, expires_at)
  VALUES (turn.id, grant_hash, box.id, s.branch, from_commit, to_commit, now() + interval '10 minutes')
  ON CONFLICT (dispatch_id) DO UPDATE SET token_hash = grant_hash, old_commit = from_commit, new_commit = to_commit,
    expires_at = excluded.expires_at, used = false WHERE g.token_hash <> grant_hash;
  PERFORM audit_push('grant.issued', box.id, turn.id, NULL, 'refs/heads/' || s.branch, from_commit, to_commit, '{}') WHERE FOUND;
  RETURN NULL;
END $$;
CALL expose('companion_grant', 'hangar_app');

-- Releases a job's branch and reports the result to whoever asked for the job, no matter how the job ended.
CREATE OR REPLACE FUNCTION on_job_ended() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM close_session(NEW.id, NULL, cause('JobEnded', 'the job has ended'));
  PERFORM tell(room_of(NEW.id), format('The job %s: %s', CASE NEW.phase WHEN 'Succeeded' THEN 'is done'
    WHEN 'Failed' THEN 'failed' ELSE 'was cancelled' END, NEW.cause->>'message'), NEW.id);
  UPDATE forge_tasks SET work = NULL WHERE session_id = NEW.id AND work ? 'pull_request';
  PERFORM report_to_forge(NEW);
  RETURN NULL;
END $$;
CREATE TRIGGER job_ended AFTER UPDATE OF finished_at ON dispatches FOR EACH ROW
  WHEN (NEW.id = NEW.session_id AND OLD.finished_at IS NULL AND NEW.finished_at IS NOT NULL) EXECUTE FUNCTION on_job_ended();

CREATE OR REPLACE VIEW api_jobs WITH (security_invoker) AS SELECT * FROM api_dispatches WHERE id = holder;
GRANT SELECT ON api_jobs TO hangar_app;
