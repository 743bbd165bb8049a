-- Rate limits. They are kept in the database so that they hold across replicas of the server.

-- Counts one use against a person's rate limit. Returns null if the use is allowed, and otherwise the number of seconds
-- until the next one will be. The clock is read after the row is locked: `now()` is the transaction's start, which can
-- be earlier than the uses that got the lock first.
CREATE OR REPLACE FUNCTION spend(person uuid, what text, per_minute bigint) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
  time_per_use interval := interval '1 minute' / per_minute;
  credit interval := interval '1 minute' - time_per_use;
BEGIN
  INSERT INTO rate_limits AS r (person_id, kind, paid_until) VALUES (person, what, clock_timestamp() + time_per_use)
  ON CONFLICT (person_id, kind) DO UPDATE SET paid_until = greatest(r.paid_until, clock_timestamp()) + time_per_use
  WHERE r.paid_until <= clock_timestamp() + credit;
  RETURN CASE WHEN NOT FOUND THEN
    (SELECT greatest(1, ceil(extract(epoch FROM paid_until - credit - clock_timestamp())))
     FROM rate_limits WHERE person_id = person AND kind = what) END;
END $$;

CREATE OR REPLACE FUNCTION app_spend(what text, per_minute bigint) RETURNS integer LANGUAGE plpgsql AS $$ BEGIN RETURN (
  SELECT spend(required_person(), what, per_minute)
); END $$;
CALL expose('app_spend', 'hangar_app');

CREATE OR REPLACE FUNCTION app_spend_sign_in(address text, per_minute bigint) RETURNS integer LANGUAGE sql AS $$
  SELECT spend(id, 'sign-ins', per_minute) FROM people WHERE email = address
$$;
CALL expose('app_spend_sign_in', 'hangar_app');
