-- Matches work to what a companion can do. A companion outlives an upgrade and ignores the fields that it does not
-- know, so without this check it would silently do less than was asked.

-- The abilities that a dispatch takes. A feature that an older companion would ignore adds its line here, and its
-- name to `Ability` in libs/domain.
CREATE OR REPLACE FUNCTION needed_abilities(d dispatches, s sessions, repo repositories) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(SELECT ability FROM (VALUES
    ('turns', d.id <> s.id),
    ('jobs', d.id = s.id),
    ('direct-mode', repo.direct AND s.companion_id IS NULL)
  ) rule(ability, is_needed) WHERE is_needed);
END $$;

-- Lists what a sandbox's companion lacks for a dispatch, for a message. Null if it lacks nothing.
CREATE OR REPLACE FUNCTION missing_abilities(box sandboxes, d dispatches) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
  -- The first release's companions declare nothing, and have these. The list must never grow.
  undeclared CONSTANT text[] := ARRAY['turns', 'jobs', 'direct-mode'];
  s sessions := (SELECT mine FROM sessions mine WHERE id = d.session_id);
BEGIN
  RETURN (SELECT string_agg(ability, ', ') FROM unnest(needed_abilities(d, s, repository_of(s))) ability
    WHERE ability <> ALL (coalesce(box.abilities, undeclared)));
END $$;

-- Deals with a queued dispatch that the sandbox's companion cannot honour. A pod is replaced, which keeps the dispatch
-- queued and returns true. Where a new pod would not help, or would lose work, the dispatch fails.
CREATE OR REPLACE FUNCTION replace_or_refuse(box sandboxes, d dispatches, missing text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  problem text := format('this request needs abilities that the session''s companion lacks (%s)', missing);
  remedy text := CASE
    WHEN box.pod_name IS NULL THEN 'install the current hangar-companion on that machine, start it, and ask again'
    WHEN box.holds_work THEN 'its sandbox cannot be replaced while it has work that is not pushed; ask again after that'
    -- One new pod for each dispatch is enough to tell, so that an outdated image cannot start a loop of pods.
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
