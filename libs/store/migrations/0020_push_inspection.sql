-- What the gateway has found inside pushes.

-- The commits that were new to the forge when a session pushed them. It may drop these and no others.
CREATE TABLE own_commits (
  session_id uuid NOT NULL REFERENCES sessions,
  commit text NOT NULL,
  PRIMARY KEY (session_id, commit)
);
CALL secure('own_commits');

CREATE FUNCTION forget_own_commits() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  DELETE FROM own_commits WHERE session_id = NEW.id;
  RETURN NULL;
END $$;
CREATE TRIGGER forget_own_commits AFTER UPDATE OF state ON sessions FOR EACH ROW
  WHEN (NEW.state <> 'open') EXECUTE FUNCTION forget_own_commits();

CREATE FUNCTION gateway_note_pack(push uuid, commits text[], unscanned text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  -- Settling the push flushes these rows. If a crash loses them, the commits only count as someone else's.
  IF unscanned IS NULL THEN
    SET LOCAL synchronous_commit = off;
  END IF;
  INSERT INTO own_commits SELECT session_id, unnest(commits) FROM (SELECT * FROM ref_updates WHERE push_id = push LIMIT 1) u
  ON CONFLICT DO NOTHING;
  PERFORM audit_push('push.unscanned', sandbox_id, dispatch_id, NULL, 'refs/heads/' || branch, old_commit, new_commit,
    jsonb_build_object('message', unscanned))
  FROM ref_updates WHERE push_id = push AND unscanned IS NOT NULL;
END $$;
CALL expose('gateway_note_pack', 'hangar_gateway');

CREATE FUNCTION gateway_foreign_commit(session uuid, commits text[]) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT id FROM unnest(commits) id WHERE NOT EXISTS (SELECT FROM own_commits WHERE session_id = session AND commit = id) LIMIT 1
$$;
CALL expose('gateway_foreign_commit', 'hangar_gateway');
