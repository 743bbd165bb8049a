-- The limits on what the model may cost. Days are counted in UTC.

-- Stores the install's budgets, which only the gateways are given.
CREATE OR REPLACE FUNCTION gateway_note_budgets(given jsonb) RETURNS void LANGUAGE sql AS $$
  INSERT INTO install_budgets (budgets) VALUES (given) ON CONFLICT (is_only_row) DO UPDATE SET budgets = given
$$;
CALL expose('gateway_note_budgets', 'hangar_gateway');

CREATE OR REPLACE FUNCTION dispatch_limit(repo repositories, budgets jsonb) RETURNS numeric LANGUAGE sql IMMUTABLE AS $$
  SELECT coalesce(repo.dispatch_budget, (budgets->>'perDispatch')::numeric)
$$;

CREATE OR REPLACE FUNCTION daily_limit(repo repositories, budgets jsonb) RETURNS numeric LANGUAGE sql IMMUTABLE AS $$
  SELECT coalesce(repo.daily_budget, (budgets->>'perRepositoryPerDay')::numeric)
$$;

-- Keeps `daily_spending` equal to the sums of `model_usage`, so that a budget's check need not add up a day's dispatches.
CREATE OR REPLACE FUNCTION add_to_daily_spending() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  -- Two commits of many readings would otherwise lock the same spenders in different orders.
  PERFORM lock_repository('the daily spending');
  INSERT INTO daily_spending AS spent (spender, day, cost)
  SELECT spender, today(), sum(change.cost)
  FROM (VALUES (OLD.day, -OLD.cost), (NEW.day, NEW.cost)) change (day, cost),
    unnest(ARRAY[NEW.person_id::text, NEW.repository_identity]) spender
  WHERE change.day = today() AND spender IS NOT NULL GROUP BY spender
  ON CONFLICT (spender) DO UPDATE SET day = excluded.day,
    cost = excluded.cost + CASE WHEN spent.day = excluded.day THEN spent.cost ELSE 0 END
  WHERE spent.day <= excluded.day;
  RETURN NULL;
END $$;
CREATE TRIGGER daily AFTER INSERT OR UPDATE OF day, cost ON model_usage FOR EACH ROW EXECUTE FUNCTION add_to_daily_spending();

-- Lists the budgets that a dispatch counts against: its own, its person's and its repository's. `budgets` has the
-- install's defaults. `most` is null where there is no limit.
CREATE OR REPLACE FUNCTION budgets_of(d dispatches, repo repositories, budgets jsonb)
RETURNS TABLE (who text, is_daily boolean, most numeric, spent numeric, remedy text) LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN QUERY VALUES
    ('this dispatch', false, dispatch_limit(repo, budgets), (SELECT sum(cost) FROM model_usage WHERE dispatch_id = d.id),
      '; ask again to go on, or raise ' || CASE WHEN repo.dispatch_budget IS NULL
        THEN 'model.budgets.perDispatch' ELSE 'the Repository''s budget.perDispatch' END),
    ('the account ' || email_of(d.person_id), true, (budgets->>'perPersonPerDay')::numeric,
      (SELECT cost FROM daily_spending WHERE day = today() AND spender = d.person_id::text),
      ' for today; wait for midnight UTC, or raise model.budgets.perPersonPerDay'),
    ('the repository ' || repo.name, true, daily_limit(repo, budgets),
      (SELECT cost FROM daily_spending WHERE day = today() AND spender = repo.identity),
      ' for today; wait for midnight UTC, or raise its budget.perDay');
END $$;

-- Returns a refusal if one of a dispatch's budgets is used up.
CREATE OR REPLACE FUNCTION spent_budget(d dispatches, repo repositories, budgets jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT cause('BudgetSpent', format('%s has spent its budget of $%s%s', who, trim_scale(most), remedy))
    FROM budgets_of(d, repo, budgets) WHERE spent >= most LIMIT 1);
END $$;

-- Tells a dispatch's room of each budget that is at least 80% spent. A session is told of each budget once a day, and
-- again if the limit has changed.
CREATE OR REPLACE FUNCTION warn_of_budgets(d dispatches) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  s CONSTANT sessions := (SELECT mine FROM sessions mine WHERE id = d.session_id);
  low record;
BEGIN
  FOR low IN SELECT * FROM budgets_of(d, repository_of(s), (SELECT budgets FROM install_budgets)) WHERE spent >= 0.8 * most LOOP
    DELETE FROM budget_warnings WHERE session_id = s.id AND day < today();
    INSERT INTO budget_warnings (session_id, day, budget)
    VALUES (s.id, today(), concat_ws(' ', CASE WHEN low.is_daily THEN low.who ELSE d.id::text END, low.most))
    ON CONFLICT DO NOTHING;
    PERFORM tell(room_of(s.id), format('Budget warning: %s has spent $%s of its $%s%s. The agent stops when nothing is left.',
      CASE WHEN low.is_daily THEN low.who WHEN s.job THEN 'this job' ELSE 'this turn' END,
      round(low.spent, 2), trim_scale(low.most), CASE WHEN low.is_daily THEN ' for today' END), d.id)
    WHERE FOUND;
  END LOOP;
END $$;

-- Lists the budgets that the current person may know of, those with the least left first: their own, those of the
-- repositories that they may use, and those of the running dispatches that they may see. An admin also gets those of
-- every repository, and of everyone who has spent something today.
CREATE OR REPLACE FUNCTION app_budgets() RETURNS jsonb LANGUAGE sql STABLE AS $$
  WITH install AS (SELECT (SELECT budgets FROM install_budgets) AS budgets),
  today AS (SELECT * FROM model_usage WHERE day = today()),
  listed (scope, name, dispatch_id, most, spent) AS (
    SELECT 'person', email, NULL::uuid, (budgets->>'perPersonPerDay')::numeric, spent
    FROM install, people p LEFT JOIN (SELECT person_id, sum(cost) AS spent FROM today GROUP BY person_id) u ON person_id = p.id
    WHERE p.id = (SELECT required_person()) OR (spent IS NOT NULL AND (SELECT current_is_admin()))
    UNION ALL
    SELECT 'repository', r.name, NULL, daily_limit(r, budgets), spent
    FROM install, repositories r LEFT JOIN (
      SELECT repository_identity, sum(cost) AS spent FROM today GROUP BY repository_identity) u ON repository_identity = r.identity
    WHERE (SELECT current_is_admin()) OR NOT ARRAY[access_key(r.name, r.identity)] && (SELECT current_barred())
    UNION ALL
    SELECT 'dispatch', s.repository, d.id, dispatch_limit(repository_of(s), budgets),
      (SELECT sum(cost) FROM model_usage u WHERE u.dispatch_id = d.id)
    FROM install, (SELECT * FROM dispatches WHERE phase = 'Running' ORDER BY started_at LIMIT 200) d
      JOIN sessions s ON s.id = d.session_id
    WHERE s.agentless IS NULL AND sees_dispatch(d.id))
  SELECT jsonb_build_object('per_dispatch_usd', budgets->'perDispatch', 'items', ARRAY(
    SELECT jsonb_build_object('scope', scope, 'name', name, 'dispatch_id', dispatch_id, 'limit_usd', most,
      'spent_usd', round(used, 6), 'left_usd', round(greatest(most - used, 0), 6))
    FROM listed, coalesce(spent, 0) used WHERE most IS NOT NULL
    ORDER BY used / nullif(most, 0) DESC NULLS FIRST, scope, name LIMIT 1000))
  FROM install
$$;
CALL expose('app_budgets', 'hangar_app');
