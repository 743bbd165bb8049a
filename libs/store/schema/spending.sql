-- What the model has cost. Days are counted in UTC.

CREATE POLICY with_dispatch ON model_usage FOR SELECT TO hangar_app
  USING ((SELECT current_is_admin()) OR EXISTS (SELECT FROM dispatches d WHERE d.id = dispatch_id));
GRANT SELECT ON model_usage TO hangar_app;

CREATE OR REPLACE FUNCTION today() RETURNS date LANGUAGE sql STABLE AS $$
  SELECT (now() AT TIME ZONE 'UTC')::date
$$;

-- Admits one model request, and says which upstream it goes to.
CREATE OR REPLACE FUNCTION gateway_admit_model_request(token bytea, budgets jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  box sandboxes := agents_sandbox(token);
  turn dispatches := running_dispatch(box);
  s sessions := (SELECT mine FROM sessions mine WHERE id = box.session_id);
  repo repositories := repository_of(s);
  spent jsonb;
BEGIN
  IF box.id IS NULL THEN
    RETURN refused(revoked());
  ELSIF s.agentless IS NOT NULL THEN
    RETURN refused(no_agent());
  ELSIF turn.id IS NULL THEN
    RETURN refused(cause('NoDispatch', 'a sandbox may use the model only while a dispatch runs in it'));
  ELSIF repo.name IS NULL THEN
    RETURN refused(repository_gone(s.repository));
  END IF;
  spent := spent_budget(turn, repo, budgets);
  IF spent IS NOT NULL THEN
    PERFORM audit_push('budget.refused', box.id, turn.id, NULL, NULL, NULL, NULL, spent)
    WHERE NOT EXISTS (SELECT FROM audit_log WHERE dispatch_id = turn.id AND action = 'budget.refused');
    RETURN refused(spent);
  END IF;
  RETURN ok(jsonb_build_object('sandbox', box.id, 'session', s.id, 'dispatch', turn.id, 'upstream', upstream_of(box, s.agent),
    'settings', box.settings - '{env, instructions, mcp_servers}'::text[]));
END $$;
CALL expose('gateway_admit_model_request', 'hangar_gateway');

-- An older gateway knows only the default upstream, and must not send another one's requests there.
CREATE OR REPLACE FUNCTION gateway_model_access(token bytea, budgets jsonb) RETURNS jsonb LANGUAGE sql AS $$
  SELECT CASE WHEN access->'Ok'->>'upstream' <> 'default'
    THEN refused(cause('InvalidUpstream', 'this gateway is too old for the SandboxClass''s upstream; ask again after the upgrade'))
    ELSE access END
  FROM gateway_admit_model_request(token, budgets) access
$$;
CALL expose('gateway_model_access', 'hangar_gateway');

-- Sums the usage that the gateway recorded for a dispatch, or returns null if there is none. Token counts are capped to
-- fit a u32.
CREATE OR REPLACE FUNCTION metered(dispatch uuid) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT jsonb_build_object('input_tokens', least(sum(input), most), 'output_tokens', least(sum(output), most),
    'cache_read_input_tokens', least(sum(cache_read), most), 'cache_creation_input_tokens', least(sum(cache_write), most),
    'cost_usd', round(sum(cost), 6))
  FROM model_usage, (VALUES (4294967295)) u32(most) WHERE dispatch_id = dispatch GROUP BY most
$$;

-- Records the tokens and cost of one model request. A request can finish after its dispatch has, so this also updates
-- the totals of a finished dispatch. `tokens` may also say `is_unpriced`, and give the `reading` an id. A reading that is
-- repeated because its answer was lost then counts once.
CREATE OR REPLACE FUNCTION gateway_meter(dispatch uuid, name text, tokens jsonb, dollars double precision) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  s CONSTANT sessions := lock_session((SELECT session_id FROM dispatches WHERE id = dispatch));
  d CONSTANT dispatches := (SELECT mine FROM dispatches mine WHERE id = dispatch);
  room CONSTANT uuid := room_of(s.id);
  reading CONSTANT bigint := (tokens->'reading')::bigint;
BEGIN
  IF d.id IS NULL OR EXISTS (SELECT FROM model_usage WHERE dispatch_id = d.id AND reading = ANY (readings)) THEN
    RETURN;
  END IF;
  -- A warning needs the room, and no one may wait for that while they hold the lock on the daily spending.
  PERFORM FROM rooms WHERE id = room FOR NO KEY UPDATE;
  INSERT INTO model_usage AS u (dispatch_id, day, model, session_id, person_id, repository, repository_identity,
    requests, input, output, cache_read, cache_write, cost, unpriced_requests, readings)
  VALUES (d.id, today(), name, s.id, d.person_id, s.repository, s.repository_identity, 1, (tokens->'input')::bigint,
    (tokens->'output')::bigint, (tokens->'cache_read')::bigint, (tokens->'cache_write')::bigint, dollars::numeric,
    coalesce((tokens->'is_unpriced')::boolean::integer, 0), ARRAY[reading])
  ON CONFLICT (dispatch_id, day, model) DO UPDATE SET requests = u.requests + 1, input = u.input + excluded.input,
    output = u.output + excluded.output, cache_read = u.cache_read + excluded.cache_read,
    cache_write = u.cache_write + excluded.cache_write, cost = u.cost + excluded.cost,
    unpriced_requests = u.unpriced_requests + excluded.unpriced_requests,
    -- By default a sandbox has at most this many requests in flight.
    readings = (excluded.readings || u.readings)[:64];
  UPDATE dispatches SET usage = metered(id) WHERE id = d.id AND finished_at IS NOT NULL;
  PERFORM warn_of_budgets(d);
END $$;
CALL expose('gateway_meter', 'hangar_gateway');

-- Records many readings in one commit, and answers true for each. One whose session or room is locked is left out and
-- answered with null, so that it cannot hold up the others.
CREATE OR REPLACE FUNCTION gateway_meter_readings(readings jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  reading jsonb;
  room uuid;
  answers boolean[] := ARRAY[]::boolean[];
BEGIN
  FOR reading IN SELECT * FROM jsonb_array_elements(readings) LOOP
    SELECT room_of(id) INTO room FROM sessions
    WHERE id = (SELECT session_id FROM dispatches WHERE id = (reading->>'dispatch')::uuid) FOR NO KEY UPDATE SKIP LOCKED;
    PERFORM FROM rooms WHERE id = room FOR NO KEY UPDATE SKIP LOCKED;
    answers := array_append(answers, nullif(FOUND, false));
    IF FOUND THEN
      PERFORM gateway_meter((reading->>'dispatch')::uuid, reading->>'model', reading->'tokens', (reading->'cost')::float8);
    END IF;
  END LOOP;
  RETURN to_jsonb(answers);
END $$;
CALL expose('gateway_meter_readings', 'hangar_gateway');

-- Stores the usage that the gateway metered when a dispatch ends. The figure that the CLI reported is kept only if no
-- request went through the gateway.
CREATE OR REPLACE FUNCTION on_dispatch_ending() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  NEW.usage := coalesce(metered(NEW.id), NEW.usage);
  RETURN NEW;
END $$;
CREATE TRIGGER meter BEFORE UPDATE OF finished_at ON dispatches FOR EACH ROW EXECUTE FUNCTION on_dispatch_ending();
