-- Rate limits, kept here so that they hold across replicas of the server.

CREATE TABLE rate_limits (
  person_id uuid NOT NULL REFERENCES people,
  kind text NOT NULL,
  -- Each use moves this on by its share of a minute. It may be at most a minute ahead.
  paid_until timestamptz NOT NULL,
  PRIMARY KEY (person_id, kind)
);
CALL secure('rate_limits');

-- Null if the use was counted, and otherwise the seconds until one will be.
CREATE FUNCTION spend(person uuid, what text, per_minute bigint) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
  share interval := interval '1 minute' / per_minute;
  latest timestamptz := now() + interval '1 minute' - share;
BEGIN
  INSERT INTO rate_limits AS r VALUES (person, what, now() + share)
  ON CONFLICT (person_id, kind) DO UPDATE SET paid_until = greatest(r.paid_until, now()) + share
  WHERE r.paid_until <= latest;
  RETURN CASE WHEN NOT FOUND THEN
    (SELECT ceil(extract(epoch FROM paid_until - latest)) FROM rate_limits WHERE person_id = person AND kind = what) END;
END $$;

CREATE FUNCTION app_spend(what text, per_minute bigint) RETURNS integer LANGUAGE plpgsql AS $$ BEGIN RETURN (
  SELECT spend(required_person(), what, per_minute)
); END $$;
CALL expose('app_spend', 'hangar_app');

CREATE FUNCTION app_spend_sign_in(address text, per_minute bigint) RETURNS integer LANGUAGE sql AS $$
  SELECT spend(id, 'sign-ins', per_minute) FROM people WHERE email = address
$$;
CALL expose('app_spend_sign_in', 'hangar_app');
