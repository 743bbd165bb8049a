-- How `hangar-operator doctor` has the server and the gateway run the checks that need their credentials.

CREATE OR REPLACE FUNCTION operator_ask_for_checkup(checkup uuid) RETURNS void LANGUAGE sql AS $$
  DELETE FROM checkups WHERE asked_at < now() - interval '1 hour';
  INSERT INTO checkups (id, service) VALUES (checkup, 'server'), (checkup, 'gateway');
$$;
CALL expose('operator_ask_for_checkup', 'hangar_operator');

CREATE OR REPLACE FUNCTION operator_checkup(checkup uuid, asked text) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT jsonb_build_object('is_taken', is_taken, 'findings', findings) FROM checkups WHERE (id, service) = (checkup, asked)
$$;
CALL expose('operator_checkup', 'hangar_operator');

-- Gives a checkup to one replica. An old one is passed over, since its doctor has stopped waiting.
CREATE OR REPLACE FUNCTION take_checkup(taker text) RETURNS uuid LANGUAGE sql AS $$
  UPDATE checkups SET is_taken = true WHERE service = taker AND id = (
    SELECT id FROM checkups WHERE service = taker AND NOT is_taken AND asked_at > now() - interval '1 minute'
    LIMIT 1 FOR UPDATE SKIP LOCKED)
  RETURNING id
$$;

CREATE OR REPLACE FUNCTION app_take_checkup() RETURNS uuid LANGUAGE sql AS $$
  SELECT take_checkup('server')
$$;
CALL expose('app_take_checkup', 'hangar_app');

CREATE OR REPLACE FUNCTION app_end_checkup(checkup uuid, found jsonb) RETURNS void LANGUAGE sql AS $$
  UPDATE checkups SET findings = found WHERE (id, service) = (checkup, 'server')
$$;
CALL expose('app_end_checkup', 'hangar_app');

-- Also returns every Repository, for the gateway to try its credential on.
CREATE OR REPLACE FUNCTION gateway_take_checkup() RETURNS jsonb LANGUAGE sql AS $$
  SELECT jsonb_build_object('id', checkup, 'repositories', ARRAY(
    SELECT probe_subject(r) || jsonb_build_object('name', name, 'forge', forge, 'issue_label', issue_label,
      'follows_reviews', follow_reviews,
      'is_read_by_others', EXISTS (SELECT FROM repositories reader WHERE r.name = ANY (reader.also_read)))
    FROM repositories r ORDER BY name))
  FROM take_checkup('gateway') checkup WHERE checkup IS NOT NULL
$$;
CALL expose('gateway_take_checkup', 'hangar_gateway');

CREATE OR REPLACE FUNCTION gateway_end_checkup(checkup uuid, found jsonb) RETURNS void LANGUAGE sql AS $$
  UPDATE checkups SET findings = found WHERE (id, service) = (checkup, 'gateway')
$$;
CALL expose('gateway_end_checkup', 'hangar_gateway');
