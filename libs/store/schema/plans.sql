-- Turns that end in a plan, and approving that plan.

-- Returns the turn that runs last, or ran last. Turns do not always run in the order in which they were queued.
CREATE OR REPLACE FUNCTION last_turn(session uuid) RETURNS dispatches LANGUAGE sql STABLE AS $$
  SELECT d FROM dispatches d WHERE session_id = session AND (finished_at IS NULL OR started_at IS NOT NULL)
  ORDER BY started_at DESC NULLS FIRST, position DESC LIMIT 1
$$;

-- True while a plan is being made or waits for approval. A request in the room then revises it, unless it says otherwise.
CREATE OR REPLACE FUNCTION is_planning(session uuid) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT EXISTS (SELECT FROM last_turn(session) d WHERE is_plan(d) AND phase IN ('Queued', 'Running', 'Succeeded'))
$$;

-- Queues the turn `next_turn`, which carries out a plan with the same model and effort.
CREATE OR REPLACE FUNCTION app_approve(dispatch uuid, next_turn uuid, said text, quoted text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  refusal jsonb := lock_for_reply(dispatch);
  d CONSTANT dispatches := (SELECT mine FROM dispatches mine WHERE id = dispatch);
BEGIN
  refusal := coalesce(refusal, CASE WHEN is_plan(d) AND d.phase = 'Succeeded' AND (last_turn(d.session_id)).id = d.id
    THEN queue_dispatch(next_turn, d.session_id, required_person(), said, quoted, web_name(next_turn), NULL)
    ELSE cause('NoPlan', 'only a plan that is its session''s last turn can be approved') END);
  IF refusal IS NULL THEN
    PERFORM apply_options(next_turn, d.options - '{plan, is_command, is_requeued}'::text[]);
    PERFORM audit_dispatch('plan.approved', d, jsonb_build_object('turn', next_turn));
  END IF;
  RETURN refusal;
END $$;
CALL expose('app_approve', 'hangar_app');
