-- The diff of a session's whole branch against its base. The companion stores it, so it can be read with no sandbox.

CREATE POLICY with_session ON diff_files FOR SELECT TO hangar_app
  USING (EXISTS (SELECT FROM sessions s WHERE s.id = session_id));
GRANT SELECT ON diff_files TO hangar_app;

-- A job from a private room stores none, since sessions are visible outside that room.
CREATE OR REPLACE FUNCTION companion_save_diff(token bytea, saved jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  box CONSTANT sandboxes := lock_sandbox(token);
BEGIN
  UPDATE sessions SET diff = saved - 'files' WHERE id = box.session_id AND private_room IS NULL AND box.ready_at IS NOT NULL;
  IF FOUND THEN
    DELETE FROM diff_files WHERE session_id = box.session_id;
    INSERT INTO diff_files (session_id, number, file, patch)
    SELECT box.session_id, ordinality, value - 'patch', value->>'patch' FROM jsonb_array_elements(saved->'files') WITH ORDINALITY;
  END IF;
END $$;
CALL expose('companion_save_diff', 'hangar_app');
