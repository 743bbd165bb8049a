-- Matches work to what a companion can do. A companion outlives an upgrade and ignores the fields that it does not
-- know, so without this check it would silently do less than was asked.

-- Returns the abilities that a dispatch needs. When you add a feature that an older companion would ignore, add a line
-- for it here, and add its name to `Ability` in libs/domain.
CREATE OR REPLACE FUNCTION needed_abilities(d dispatches, s sessions, repo repositories) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(SELECT ability FROM (VALUES
    ('turns', d.id <> s.id),
    ('jobs', d.id = s.id),
    ('direct-mode', repo.direct AND s.companion_id IS NULL),
    ('plans', is_plan(d)),
    ('model-choice', (s.choice || d.options) ?| '{model, effort}'),
    ('attachments', d.attachments <> '{}'),
    ('undo', d.options ? 'undo'),
    ('next-branch', NOT s.merged ?| '{is_pending, is_settled}'),
    ('environments', repo.start_script IS NOT NULL OR repo.self_service OR btrim(repo.setup, E' \n') = 'auto'),
    ('agentless-jobs', s.agentless IS NOT NULL),
    ('codex', s.agent = 'Codex' AND s.agentless IS NULL),
    ('project-settings', repo.all_project_settings AND s.companion_id IS NULL)
  ) rule(ability, is_needed) WHERE is_needed);
END $$;

-- Returns the abilities that a dispatch needs and the sandbox's companion lacks, as text for a message. Returns null if
-- none is missing.
CREATE OR REPLACE FUNCTION missing_abilities(box sandboxes, d dispatches) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
  -- The first release's companions declare nothing, and have these. The list must never grow.
  undeclared CONSTANT text[] := ARRAY['turns', 'jobs', 'direct-mode'];
  s sessions := (SELECT mine FROM sessions mine WHERE id = d.session_id);
BEGIN
  RETURN (SELECT string_agg(ability, ', ') FROM unnest(needed_abilities(d, s, repository_of(s))
      || ARRAY(SELECT 'upstreams' WHERE upstream_of(box, s.agent) <> 'default')) ability
    WHERE ability <> ALL (coalesce(box.abilities, undeclared)));
END $$;

-- Handles a queued dispatch for which the sandbox's companion lacks an ability. Normally it ends the sandbox so that a
-- new pod takes over, leaves the dispatch queued, and returns true. If a new pod would not help, or replacing the pod
-- would lose work, it fails the dispatch and returns false.
CREATE OR REPLACE FUNCTION replace_or_refuse(box sandboxes, d dispatches, missing text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  problem text := format('this request needs abilities that the session''s companion lacks (%s)', missing);
  remedy text := CASE
    WHEN box.pod_name IS NULL THEN 'install the current hangar-companion on that machine, start it, and ask again'
    WHEN box.holds_work THEN 'its sandbox cannot be replaced while it has work that is not pushed; ask again after that'
    -- A dispatch gets at most one replacement pod, so that an outdated image cannot cause an endless series of pods.
    WHEN EXISTS (SELECT FROM sandboxes
        WHERE session_id = d.session_id AND cause->>'reason' = 'SandboxOutdated' AND ended_at >= d.queued_at)
      THEN 'a new sandbox lacks them too, so the install''s companion image is older than its services'
  END;
BEGIN
  IF remedy IS NULL THEN
    PERFORM end_sandbox(box.id, cause('SandboxOutdated', problem || '; a new sandbox takes over'));
    RETURN true;
  END IF;
  UPDATE dispatches SET phase = 'Failed', cause = cause('CompanionOutdated', problem || '; ' || remedy), finished_at = now()
  WHERE id = d.id;
  RETURN false;
END $$;

-- True if a dispatch would do something other than what was asked, were its options lost.
CREATE OR REPLACE FUNCTION needs_options(d dispatches) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT needed_abilities(d, s, repository_of(s)) && '{plans, model-choice, attachments, undo, next-branch}'
  FROM sessions s WHERE id = d.session_id
$$;

-- Handles a claim through a server that is older than a dispatch's options. During an upgrade the dispatch waits for a
-- new replica. After a rollback none will come, so it fails.
CREATE OR REPLACE FUNCTION refuse_for_old_server(d dispatches) RETURNS void LANGUAGE sql AS $$
  UPDATE dispatches SET phase = 'Failed', finished_at = now(), cause = cause('CompanionOutdated',
    'this request has options that the running server is too old to pass on; upgrade Hangar, or ask without them')
  WHERE id = d.id AND phase = 'Queued' AND queued_at < now() - interval '5 minutes'
$$;
