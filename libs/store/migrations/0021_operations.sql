-- For whoever runs the install.

CREATE INDEX ON dispatches (finished_at);

CREATE FUNCTION operator_gauges() RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT jsonb_build_object(
    'queued', count(*) FILTER (WHERE phase = 'Queued'),
    'running', count(*) FILTER (WHERE phase = 'Running'),
    'succeeded', count(*) FILTER (WHERE phase = 'Succeeded'),
    'failed', count(*) FILTER (WHERE phase = 'Failed'),
    'occupied', (SELECT count(*) FROM occupants()),
    'warm', (SELECT count(*) FROM sandboxes WHERE session_id IS NULL AND ended_at IS NULL),
    'longest_wait_seconds', (SELECT coalesce(seconds_since(min(since)), 0) FROM waiting_line),
    'oldest_push_seconds', (SELECT coalesce(seconds_since(min(started_at)), 0) FROM ref_updates WHERE outcome = 'pending'))
  FROM dispatches WHERE finished_at IS NULL OR finished_at > now() - interval '15 minutes'
$$;
CALL expose('operator_gauges', 'hangar_operator');

-- For the owner, before the services start on a restored database. What was unfinished at the backup may have run since.
CREATE FUNCTION after_restore() RETURNS void LANGUAGE plpgsql SET search_path = public, pg_temp AS $$
DECLARE
  why jsonb := cause('Restored', 'the database was restored from a backup');
BEGIN
  PERFORM end_dispatches(id, ARRAY['Queued', 'Running'], 'Failed', why) FROM sessions WHERE state = 'open';
  PERFORM end_sandbox(id, why) FROM sandboxes WHERE ended_at IS NULL;
  DELETE FROM forge_tasks;
  DELETE FROM sign_ins;
  INSERT INTO audit_log (action) VALUES ('database.restored');
END $$;
