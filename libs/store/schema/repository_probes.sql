-- Finding out whether a Repository's address answers and has its default branch. The operator shows the result, but only
-- a gateway has the credential with which to ask the forge.

CREATE OR REPLACE FUNCTION probe_subject(repo repositories) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT jsonb_build_object('url', repo.url, 'credential', repo.credential, 'default_branch', repo.default_branch)
$$;

-- Returns the latest result for a Repository as it is now, or null if there is none yet. Asks for a new one if that is
-- stale, which is sooner for a failure.
CREATE OR REPLACE FUNCTION operator_probe_repository(wanted text) RETURNS jsonb LANGUAGE sql AS $$
  INSERT INTO repository_probes AS p (repository, subject, due_at)
  SELECT name, probe_subject(r), now() FROM repositories r WHERE name = wanted
  ON CONFLICT (repository) DO UPDATE SET subject = excluded.subject, due_at = now(),
    result = CASE WHEN p.subject = excluded.subject THEN p.result END,
    branches = CASE WHEN p.subject = excluded.subject THEN p.branches END
  WHERE p.subject <> excluded.subject OR (p.due_at IS NULL AND p.checked_at < now() -
    CASE p.result->>'reason' WHEN 'Reachable' THEN interval '1 hour' ELSE interval '1 minute' END);
  SELECT result FROM repository_probes WHERE repository = wanted;
$$;
CALL expose('operator_probe_repository', 'hangar_operator');

-- Leases the probes that are due, for longer than a gateway takes to run them.
CREATE OR REPLACE FUNCTION gateway_lease_probes() RETURNS jsonb LANGUAGE sql AS $$
  WITH leased AS (
    UPDATE repository_probes SET due_at = now() + interval '1 minute'
    WHERE repository IN (SELECT repository FROM repository_probes WHERE due_at <= now() ORDER BY due_at LIMIT 8 FOR UPDATE SKIP LOCKED)
    RETURNING jsonb_build_object('repository', repository, 'subject', subject) AS probe)
  SELECT coalesce(jsonb_agg(probe), '[]') FROM leased
$$;
CALL expose('gateway_lease_probes', 'hangar_gateway');

-- Ignores a result if the Repository has changed since the probe was leased.
CREATE OR REPLACE FUNCTION gateway_end_probe(probe jsonb, found jsonb) RETURNS void LANGUAGE sql AS $$
  UPDATE repository_probes SET result = found, due_at = NULL, checked_at = now()
  WHERE repository = probe->>'repository' AND subject = probe->'subject'
$$;
CALL expose('gateway_end_probe(jsonb, jsonb)', 'hangar_gateway');

-- Like the function above, and also stores the forge's branches. `names` is null if the forge did not list them.
CREATE OR REPLACE FUNCTION gateway_end_probe(probe jsonb, found jsonb, names text[], has_more boolean) RETURNS void
LANGUAGE sql AS $$
  UPDATE repository_probes SET branches = names, has_more_branches = has_more
  WHERE repository = probe->>'repository' AND subject = probe->'subject';
  SELECT gateway_end_probe(probe, found);
$$;
CALL expose('gateway_end_probe(jsonb, jsonb, text[], boolean)', 'hangar_gateway');

-- Returns up to 50 of the forge's branches that contain `part`, and whether one has exactly that name. If the list is
-- older than half a minute, this also asks for a new probe. Returns null if the person may not use the Repository.
CREATE OR REPLACE FUNCTION app_forge_branches(wanted text, part text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  repo CONSTANT repositories := (SELECT r FROM repositories r
    WHERE name = wanted AND no_access(required_person(), ARRAY[access_key(name, identity)]) IS NULL);
BEGIN
  UPDATE repository_probes SET due_at = now()
  WHERE repository = repo.name AND due_at IS NULL AND checked_at < now() - interval '30 seconds';
  RETURN (SELECT jsonb_build_object('is_refreshing', due_at IS NOT NULL,
      'exists', CASE WHEN part = ANY (branches) THEN true WHEN branches IS NOT NULL AND NOT has_more_branches THEN false END,
      'items', ARRAY(SELECT jsonb_build_object('name', name, 'protected', protection(repo.identity, name) IS NOT NULL) FROM (
        SELECT name FROM unnest(branches) name WHERE strpos(lower(name), lower(part)) > 0
        ORDER BY name <> part, starts_with(name, 'hangar/'), name LIMIT 50) few))
    FROM repositories r LEFT JOIN repository_probes p ON p.repository = r.name AND p.subject = probe_subject(r)
    WHERE r.name = repo.name);
END $$;
CALL expose('app_forge_branches', 'hangar_app');
