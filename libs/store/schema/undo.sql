-- Undoing a turn. An undo is a turn of its own, in which the companion makes a revert commit and the agent does not run.

CREATE OR REPLACE FUNCTION app_undo(dispatch uuid, next_turn uuid) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  refusal jsonb := lock_for_reply(dispatch);
  d CONSTANT dispatches := (SELECT mine FROM dispatches mine WHERE id = dispatch);
  request CONSTANT text := format('Undo the commits from %s to %s.', left(d.start_commit, 7), left(d.commit, 7));
BEGIN
  refusal := coalesce(refusal, CASE
    WHEN d.start_commit IS NULL THEN cause('NothingToUndo', 'this turn pushed nothing, has not ended, or is already undone')
    WHEN EXISTS (SELECT FROM dispatches WHERE session_id = d.session_id AND finished_at IS NULL
      AND options->'undo'->>'dispatch' = d.id::text) THEN cause('NothingToUndo', 'this turn is already being undone')
    ELSE queue_dispatch(next_turn, d.session_id, required_person(), request, request, web_name(next_turn), NULL) END);
  IF refusal IS NULL THEN
    PERFORM apply_options(next_turn,
      jsonb_build_object('undo', jsonb_build_object('dispatch', d.id, 'from', d.start_commit, 'to', d.commit)));
    PERFORM audit_dispatch('dispatch.undone', d, jsonb_build_object('turn', next_turn));
  END IF;
  RETURN refusal;
END $$;
CALL expose('app_undo', 'hangar_app');

-- Once the revert commit exists, even if its push failed, the turn cannot be undone again. The agent is told, since it
-- remembers the work as done.
CREATE OR REPLACE FUNCTION on_undone() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  UPDATE dispatches SET start_commit = NULL WHERE id = (NEW.options->'undo'->>'dispatch')::uuid;
  PERFORM note_for_agent(NEW.session_id, format('%s undid an earlier turn, so its commits up to %s are reverted',
    email_of(NEW.person_id), left(NEW.options->'undo'->>'to', 12)));
  RETURN NULL;
END $$;
CREATE TRIGGER undone AFTER UPDATE OF finished_at ON dispatches FOR EACH ROW
  WHEN (NEW.options ? 'undo' AND NEW.reply IS NOT NULL) EXECUTE FUNCTION on_undone();
