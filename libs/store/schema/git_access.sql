-- Which repositories a sandbox may fetch from and push to through the gateway.

-- Finds the sandbox that an agent's token or a delivery grant belongs to, even if the token or grant is no longer
-- valid.
CREATE OR REPLACE FUNCTION sandbox_of_token(token bytea) RETURNS sandboxes LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT sandboxes FROM sandboxes WHERE agent_token_hash = token
  UNION ALL SELECT box FROM delivery_grants JOIN sandboxes box ON box.id = sandbox_id WHERE token_hash = token
  LIMIT 1
); END $$;

CREATE OR REPLACE FUNCTION stale_grant(g delivery_grants) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT CASE WHEN g.used THEN cause('GrantUsed', 'this delivery grant has been used')
    WHEN g.expires_at <= now() THEN cause('GrantExpired', 'this delivery grant has expired') END
$$;

-- Returns why a job may not push this ref update with the grant, or null if it may. `g` is null if the push came with
-- the agent's token.
CREATE OR REPLACE FUNCTION grant_refusal(g delivery_grants, command jsonb) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT coalesce(stale_grant(g), CASE
    WHEN g.dispatch_id IS NULL THEN cause('JobMayOnlyFetch', 'a job''s agent may only fetch; its work is pushed for it')
    WHEN command->>'branch' <> g.branch THEN cause('GrantForOtherRef', format('this delivery grant is only for %s', g.branch))
    WHEN (command->>'old', command->>'new') <> (g.old_commit, g.new_commit) THEN
      cause('GrantForOtherCommit', format('this delivery grant is only for going from %s to %s', g.old_commit, g.new_commit))
  END)
$$;

-- Returns why a session may not read a Repository in alsoRead, or null if it may. The session's person needs access, and
-- so does everyone who has had or steered a turn in it, because a process or a file left by an earlier turn could leak
-- what is read. Whoever asked on the forge counts as no person.
CREATE OR REPLACE FUNCTION also_read_refusal(s sessions, key text) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT coalesce(no_access(s.person_id, ARRAY[key]), (
    SELECT why FROM (SELECT CASE WHEN follow_up IS NULL THEN person_id END AS person_id FROM dispatches
      WHERE session_id = s.id AND (started_at IS NOT NULL OR (follow_up IS NOT NULL AND finished_at IS NULL))
      UNION SELECT item.person_id FROM inbox item JOIN dispatches d ON d.id = dispatch_id WHERE session_id = s.id) asker,
      no_access(person_id, ARRAY[key]) why WHERE why IS NOT NULL LIMIT 1))
); END $$;

-- Decides whether a sandbox may read a Repository in alsoRead, and records the read on the session. Returns a refusal,
-- or null. A builder may read them all, since the decision is made for each reader of its cache.
CREATE OR REPLACE FUNCTION authorize_also_read(box sandboxes, key text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  s sessions := lock_session(box.session_id);
  refusal jsonb := CASE WHEN s.agentless IS DISTINCT FROM 'builder' THEN also_read_refusal(s, key) END;
BEGIN
  UPDATE sessions SET reads = reads || key WHERE id = s.id AND key <> ALL (reads) AND refusal IS NULL;
  RETURN refusal;
END $$;

-- Every Repository resource with this identity counts, so that a second one for the same repository lifts nothing.
CREATE OR REPLACE FUNCTION protected_paths_of(repo text) RETURNS text[] LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT ARRAY(SELECT DISTINCT unnest(protected_paths) FROM repositories WHERE identity = repo)
); END $$;

CREATE OR REPLACE FUNCTION gateway_git_access(token bytea, repository text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  box sandboxes := agents_sandbox((sandbox_of_token(token)).agent_token_hash);
  s sessions := (SELECT mine FROM sessions mine WHERE id = box.session_id);
  own repositories := repository_of(s);
  delivery_grant delivery_grants := (SELECT g FROM delivery_grants g WHERE token_hash = token);
  refusal jsonb := stale_grant(delivery_grant);
  asked repositories;
BEGIN
  IF box.id IS NULL THEN
    RETURN refused(revoked());
  ELSIF own.name IS NULL THEN
    RETURN refused(repository_gone(s.repository));
  END IF;
  SELECT * INTO asked FROM repositories WHERE name = repository AND name = ANY (own.name || own.also_read);
  IF NOT FOUND THEN
    RETURN refused(cause('OtherRepository', format(
      'this sandbox may reach only %s and the Repositories in its alsoRead', own.name)));
  END IF;
  IF asked.name <> own.name AND refusal IS NULL THEN
    refusal := authorize_also_read(box, access_key(asked.name, asked.identity));
  END IF;
  IF refusal IS NOT NULL THEN
    RETURN refused(refusal);
  END IF;
  RETURN ok(sandbox_context(box) || jsonb_build_object('scan', own.scan,
    'writable', asked.name = own.name AND (NOT s.job OR delivery_grant.dispatch_id IS NOT NULL),
    'protected', (SELECT jsonb_build_object('paths', paths, 'branch', s.branch,
        'bases', ARRAY[s.base_branch, own.default_branch])
      FROM protected_paths_of(s.repository_identity) paths WHERE paths <> '{}'),
    'url', asked.url, 'credential', asked.credential));
END $$;
CALL expose('gateway_git_access', 'hangar_gateway');
