-- Jobs in which no agent runs: builders of the setup cache, and trials of a repository's scripts. Each starts from the
-- default branch. It cannot be steered or continued, and the gateway gives it no model, no forge tools and no push.

CREATE OR REPLACE FUNCTION no_agent() RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
  SELECT cause('NoAgent', 'this job only runs the repository''s scripts, and has no agent')
$$;

-- Returns the cause of a refusal, or null on success.
CREATE OR REPLACE FUNCTION open_agentless_job(id uuid, repo repositories, person uuid, kind text, title text)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  s sessions := draft_job(id, repo, person, NULL, false);
BEGIN
  s.agentless := kind;
  RETURN open_job(s, false, title, title, 'No agent runs in this job.', gen_random_uuid());
END $$;

CREATE OR REPLACE FUNCTION agentless_jobs(repo repositories, kind text) RETURNS SETOF sessions LANGUAGE sql STABLE AS $$
  SELECT * FROM sessions WHERE (repository, repository_identity, agentless) = (repo.name, repo.identity, kind)
$$;

-- A new trial takes the place of one that is still running.
CREATE OR REPLACE FUNCTION start_trial(id uuid, repo repositories, person uuid) RETURNS jsonb LANGUAGE sql AS $$
  SELECT lock_repository(repo.identity);
  SELECT cancel_dispatch(trial.id) FROM agentless_jobs(repo, 'trial') trial WHERE state = 'open';
  SELECT open_agentless_job(id, repo, person, 'trial', format('Try the setup and the check of %s', repo.name));
$$;

CREATE OR REPLACE FUNCTION app_start_trial(id uuid, repository text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  person CONSTANT uuid := lock_current_person();
  repo CONSTANT repositories := (SELECT r FROM repositories r WHERE name = repository);
BEGIN
  IF NOT is_admin(person) THEN
    RETURN cause('NotAnAdmin', 'only an admin may start a trial');
  ELSIF repo.name IS NULL OR access_key(repo.name, repo.identity) = ANY (barred(person)) THEN
    RETURN repository_gone(repository);
  END IF;
  RETURN start_trial(id, repo, person);
END $$;
CALL expose('app_start_trial', 'hangar_app');
