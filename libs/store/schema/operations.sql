-- Functions for operating an install: retention, metrics and restoring a backup.

-- Removes one batch of each kind of expired data, so that no lock is held for long, and returns the counts. A period of
-- zero days keeps that data for ever.
CREATE OR REPLACE FUNCTION retention_sweep(message_days bigint, console_days bigint) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  batch CONSTANT integer := 5000;
  old_message timestamptz := CASE WHEN message_days > 0 THEN now() - message_days * interval '1 day' END;
  old_console timestamptz := CASE WHEN console_days > 0 THEN now() - console_days * interval '1 day' END;
  swept jsonb;
BEGIN
  WITH deleted_messages AS (
    DELETE FROM messages WHERE id IN (SELECT id FROM messages WHERE created_at < old_message LIMIT batch) RETURNING 1
  ), deleted_attachments AS (
    -- A file that was sent goes with its message.
    DELETE FROM attachments WHERE id IN (
      SELECT id FROM attachments WHERE message_id IS NULL AND created_at < now() - interval '1 day' LIMIT batch)
  ), cleared_dispatches AS (
    -- A dispatch holds copies of messages, so its text is cleared too. It still records who asked, when, and at what
    -- cost.
    UPDATE dispatches SET prompt = '', brief = '', reply = NULL, proposal = NULL
    WHERE id IN (SELECT id FROM dispatches WHERE finished_at < old_message AND brief <> '' LIMIT batch) RETURNING 1
  ), deleted_console_events AS (
    -- A join on the key could read the whole table for each batch, so the two largest tables go by row address.
    DELETE FROM console_events WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM console_events WHERE at < old_console ORDER BY at LIMIT batch)) RETURNING 1
  ), cleared_setup_output AS (
    UPDATE sandboxes SET setup_output = NULL
    WHERE id IN (SELECT id FROM sandboxes WHERE ended_at < old_console AND setup_output IS NOT NULL LIMIT batch) RETURNING 1
  ), deleted_checkpoints AS (
    DELETE FROM checkpoints WHERE session_id IN (
      SELECT session_id FROM checkpoints JOIN sessions ON id = session_id WHERE closed_at < old_console LIMIT batch) RETURNING 1
  ), deleted_diffs AS (
    DELETE FROM diff_files WHERE (session_id, number) IN (
      SELECT session_id, number FROM diff_files JOIN sessions ON id = session_id WHERE closed_at < old_console LIMIT batch) RETURNING 1
  ), deleted_room_events AS (
    DELETE FROM room_events WHERE ctid = ANY (ARRAY(
      (SELECT ctid FROM room_events WHERE kind = 'console' AND at < old_console ORDER BY at LIMIT batch) UNION ALL
      (SELECT ctid FROM room_events WHERE kind <> 'console' AND at < old_message ORDER BY at LIMIT batch))) RETURNING 1)
  SELECT jsonb_build_object(
    'messages', (SELECT count(*) FROM deleted_messages),
    'dispatch_texts', (SELECT count(*) FROM cleared_dispatches),
    'console_events', (SELECT count(*) FROM deleted_console_events),
    'setup_outputs', (SELECT count(*) FROM cleared_setup_output),
    'checkpoints', (SELECT count(*) FROM deleted_checkpoints),
    'diff_files', (SELECT count(*) FROM deleted_diffs),
    'room_events', (SELECT count(*) FROM deleted_room_events)) INTO swept;
  INSERT INTO audit_log (action, detail) SELECT 'retention.swept', swept WHERE swept @? '$.* ? (@ > 0)';
  RETURN swept;
END $$;
CALL expose('retention_sweep', 'hangar_retention');

CREATE OR REPLACE FUNCTION operator_gauges() RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT jsonb_build_object(
    'queued', count(*) FILTER (WHERE phase = 'Queued'),
    'running', count(*) FILTER (WHERE phase = 'Running'),
    'succeeded', count(*) FILTER (WHERE phase = 'Succeeded'),
    'failed', count(*) FILTER (WHERE phase = 'Failed'),
    'occupied', places_taken('the install'),
    'warm', (SELECT count(*) FROM sandboxes WHERE session_id IS NULL AND ended_at IS NULL),
    'longest_wait_seconds', (SELECT greatest(seconds_since(min(since)), 0) FROM waiting_line),
    'oldest_push_seconds', (SELECT coalesce(seconds_since(min(started_at)), 0) FROM ref_updates WHERE outcome = 'pending'))
  -- A trial that fails says nothing about the install's health.
  FROM dispatches d WHERE finished_at IS NULL OR (finished_at > now() - interval '15 minutes'
    AND NOT EXISTS (SELECT FROM sessions s WHERE s.id = d.session_id AND agentless IS NOT NULL))
$$;
CALL expose('operator_gauges', 'hangar_operator');

-- The database's owner runs this after restoring a backup, before the services start. It fails all unfinished work,
-- because that work may already have run after the backup was taken.
CREATE OR REPLACE FUNCTION after_restore() RETURNS void LANGUAGE plpgsql SET search_path = public, pg_temp AS $$
DECLARE
  why jsonb := cause('Restored', 'the database was restored from a backup');
BEGIN
  PERFORM end_dispatches(id, ARRAY['Queued', 'Running'], 'Failed', why) FROM sessions WHERE state = 'open';
  PERFORM end_sandbox(id, why) FROM sandboxes WHERE ended_at IS NULL;
  DELETE FROM forge_tasks;
  UPDATE slack_tasks SET work = NULL WHERE work IS NOT NULL;
  -- What has been said on a pull request since the backup may have been followed up already.
  UPDATE pull_requests SET has_backlog = true;
  UPDATE pull_request_events SET is_waiting = false WHERE is_waiting;
  PERFORM skip_due_ticks(why);
  DELETE FROM sign_ins;
  INSERT INTO audit_log (action) VALUES ('database.restored');
END $$;
