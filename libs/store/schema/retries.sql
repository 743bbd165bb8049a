-- Trying a failed turn again.

-- Queues the turn `next_turn`, which gets the failed turn's whole brief, with its files and options. The room shows a
-- short message and not the request again, so that the request stays one message that its author can remove.
CREATE OR REPLACE FUNCTION app_retry(dispatch uuid, next_turn uuid) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  refusal jsonb := lock_for_reply(dispatch);
  d CONSTANT dispatches := (SELECT mine FROM dispatches mine WHERE id = dispatch);
  note CONSTANT text := format('Note from Hangar: the turn with the following brief failed, and %s asks you to try it again.',
    email_of(required_person()));
BEGIN
  refusal := coalesce(refusal, CASE WHEN (SELECT can_retry FROM api_dispatches WHERE id = d.id)
    THEN queue_dispatch(next_turn, d.session_id, required_person(), 'Try again.', note || E'\n\n' || d.brief, web_name(next_turn), NULL)
    ELSE cause('NothingToRetry', 'only a failed turn can be tried again, once, and while Hangar still has its request') END);
  IF refusal IS NULL THEN
    UPDATE dispatches SET prompt = d.prompt, options = d.options - 'is_requeued', attachments = d.attachments,
      follow_up = d.follow_up, retry_of = coalesce(d.retry_of, d.id)
    WHERE id = next_turn;
    PERFORM audit_dispatch('dispatch.retried', d, jsonb_build_object('turn', next_turn));
    PERFORM emit(room_of(d.session_id), 'dispatch', d.id);
  END IF;
  RETURN refusal;
END $$;
CALL expose('app_retry', 'hangar_app');
