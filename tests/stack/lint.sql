-- Prints one line for each finding of plpgsql_check. A trigger's function is checked against each of its tables.

-- The checker plans each statement, and so runs stable functions that need a signed-in person.
SELECT set_config('app.user_id', id::text, false) AS person FROM people \gset

SELECT format('%s, line %s: %s: %s', p.oid::regprocedure, found.lineno, found.level, found.message)
FROM pg_proc p
JOIN pg_language l ON l.oid = p.prolang
LEFT JOIN (SELECT DISTINCT tgfoid, tgrelid FROM pg_trigger) t ON t.tgfoid = p.oid,
  plpgsql_check_function_tb(p.oid, coalesce(t.tgrelid, 0), fatal_errors => false, security_warnings => true) found
WHERE l.lanname = 'plpgsql' AND p.proowner = 'hangar_owner'::regrole
ORDER BY 1;
