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
    result = CASE WHEN p.subject = excluded.subject THEN p.result END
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
CALL expose('gateway_end_probe', 'hangar_gateway');
