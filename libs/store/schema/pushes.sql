-- Allowing or refusing the pushes that pass through the gateway, and settling them, which means recording their
-- outcome.

CREATE POLICY with_session ON ref_updates FOR SELECT TO hangar_app
  USING (EXISTS (SELECT FROM sessions s WHERE s.id = session_id));
GRANT SELECT ON ref_updates TO hangar_app;

-- Returns the time at which a lease on a push expires, if it is taken or renewed now.
CREATE OR REPLACE FUNCTION push_lease() RETURNS timestamptz LANGUAGE sql AS $$
  SELECT clock_timestamp() + interval '10 seconds'
$$;

-- Allows or refuses a whole push. Each command is {ref, old, new}, with either {branch, kind} or the gateway's own
-- {refusal}. If any command is refused, it returns a cause for every command. Otherwise it records the push as pending
-- and returns null.
CREATE OR REPLACE FUNCTION gateway_begin_push(token bytea, push uuid, repository text, commands jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  box sandboxes;
  s sessions;
  dispatch uuid;
  delivery_grant delivery_grants;
  refusals jsonb[];
BEGIN
  box := sandbox_of_token(token);
  SELECT * INTO s FROM sessions WHERE id = box.session_id;
  PERFORM lock_repository(s.repository_identity);
  dispatch := (running_dispatch(box)).id;
  SELECT * INTO delivery_grant FROM delivery_grants WHERE token_hash = token;

  refusals := ARRAY(
    SELECT CASE
      WHEN (agents_sandbox(box.agent_token_hash)).id IS NULL THEN revoked()
      WHEN (repository_of(s)).name IS DISTINCT FROM repository THEN
        cause('OtherRepository', format('this sandbox may push only to %s', s.repository))
      WHEN is_plan(running_dispatch(box)) THEN
        cause('PlanOnly', 'this turn only plans, so it may not push; the work starts when someone approves the plan')
      ELSE coalesce(c->'refusal', CASE WHEN s.job THEN grant_refusal(delivery_grant, c) END,
        push_refusal(s, c->>'branch', c->>'kind')) END
    FROM jsonb_array_elements(commands) WITH ORDINALITY t(c, n) ORDER BY n);

  IF cardinality(array_remove(refusals, NULL)) > 0 THEN
    refusals := array_replace(refusals, NULL, cause('OtherRefRefused', 'another ref in this push was refused'));
    PERFORM audit_push('push.refused', box.id, dispatch, repository, c->>'ref', c->>'old', c->>'new', refusals[n])
    FROM jsonb_array_elements(commands) WITH ORDINALITY t(c, n);
    RETURN to_jsonb(refusals);
  END IF;

  UPDATE delivery_grants SET used = true WHERE token_hash = token;
  -- A push that creates a branch is not marked as forwarded yet: the gateway must first check that the forge has no
  -- branch of that name.
  INSERT INTO ref_updates (push_id, repository_identity, branch, kind, old_commit, new_commit, person_id,
    by_admin, session_id, sandbox_id, dispatch_id, forwarded, leased_until)
  SELECT push, s.repository_identity, c->>'branch', c->>'kind', c->>'old', c->>'new', s.person_id,
    is_admin(s.person_id), s.id, box.id, dispatch, NOT commands @> '[{"kind": "create"}]', push_lease()
  FROM jsonb_array_elements(commands) c;
  RETURN NULL;
END $$;
CALL expose('gateway_begin_push', 'hangar_gateway');

-- Audits a push that the gateway refused before it called gateway_begin_push. `commands` is empty if none had been
-- read.
CREATE OR REPLACE FUNCTION gateway_refuse_push(token bytea, repository text, commands jsonb, why jsonb) RETURNS void
LANGUAGE sql AS $$
  SELECT audit_push('push.refused', box.id, (running_dispatch(box)).id, repository, c->>'ref', c->>'old', c->>'new', why)
  FROM sandbox_of_token(token) box LEFT JOIN jsonb_array_elements(commands) c ON true
$$;
CALL expose('gateway_refuse_push', 'hangar_gateway');

-- Renews the lease on a push, so that no other gateway settles it. Returns false if the gateway must stop sending the
-- push to the forge.
CREATE OR REPLACE FUNCTION gateway_renew_push(push uuid, forwarding boolean) RETURNS boolean LANGUAGE sql AS $$
  WITH renewed AS (
    UPDATE ref_updates SET leased_until = push_lease(), forwarded = forwarded OR forwarding
    WHERE push_id = push AND outcome = 'pending' AND (forwarded OR leased_until > clock_timestamp())
    RETURNING *)
  SELECT EXISTS (SELECT FROM renewed JOIN sandboxes box ON box.id = sandbox_id WHERE box.ended_at IS NULL)
    AND NOT EXISTS (SELECT FROM renewed JOIN holds h USING (repository_identity, branch)
      WHERE h.session_id <> renewed.session_id)
$$;
CALL expose('gateway_renew_push', 'hangar_gateway');

-- Records a push's outcome for each branch, and ends its lease. `verdicts` is [{branch, outcome, detail}]. Branches
-- that it leaves out stay pending.
CREATE OR REPLACE FUNCTION gateway_settle_push(push uuid, verdicts jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  settled record;
BEGIN
  -- The branch rules run under this lock too. They must always see either the pending update or its creator record.
  PERFORM lock_repository(repository_identity) FROM (SELECT * FROM ref_updates WHERE push_id = push LIMIT 1) u;
  FOR settled IN
    UPDATE ref_updates u SET outcome = v.outcome
    FROM jsonb_to_recordset(verdicts) v(branch text, outcome text, detail text)
    WHERE u.push_id = push AND u.branch = v.branch
      -- If the forge reported success, that overrides an outcome that was inferred while this gateway was unreachable.
      AND (u.outcome = 'pending' OR (v.outcome = 'accepted' AND u.outcome <> 'accepted'))
    RETURNING u.*, v.detail
  LOOP
    IF settled.kind = 'create' AND settled.outcome <> 'rejected' THEN
      INSERT INTO creator_records AS r (repository_identity, branch, person_id, session_id, sandbox_id, dispatch_id,
        first_commit, created_at, ref_update_id)
      VALUES (settled.repository_identity, settled.branch, settled.person_id, settled.session_id, settled.sandbox_id,
        settled.dispatch_id, settled.new_commit, settled.started_at, settled.id)
      ON CONFLICT (repository_identity, branch) DO UPDATE SET person_id = excluded.person_id,
        session_id = excluded.session_id, sandbox_id = excluded.sandbox_id, dispatch_id = excluded.dispatch_id,
        first_commit = excluded.first_commit, created_at = excluded.created_at,
        ref_update_id = excluded.ref_update_id
      WHERE r.ref_update_id < excluded.ref_update_id AND settled.outcome = 'accepted';
    END IF;
    IF settled.outcome = 'accepted' THEN
      PERFORM note_tip(settled.repository_identity, settled.branch,
        CASE WHEN settled.kind <> 'delete' THEN settled.new_commit END, settled.started_at);
      -- The turn may have lost its pod while this push was on its way.
      UPDATE dispatches d SET commit = pushed_commit(d)
      WHERE id = settled.dispatch_id AND finished_at IS NOT NULL AND commit IS NULL;
    END IF;
    PERFORM audit_push('push.' || settled.outcome, settled.sandbox_id, settled.dispatch_id, NULL,
      'refs/heads/' || settled.branch, settled.old_commit, settled.new_commit,
      jsonb_strip_nulls(jsonb_build_object('kind', settled.kind, 'message', settled.detail)));
  END LOOP;
  UPDATE ref_updates SET leased_until = now() WHERE push_id = push AND outcome = 'pending' AND leased_until > now();
END $$;
CALL expose('gateway_settle_push', 'hangar_gateway');

CREATE OR REPLACE FUNCTION are_tries_of_one_update(a ref_updates, b ref_updates) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
  SELECT a.id <> b.id AND (a.repository_identity, a.branch, a.session_id, a.old_commit, a.new_commit)
    = (b.repository_identity, b.branch, b.session_id, b.old_commit, b.new_commit)
$$;

-- Settles a push whose result was lost, with verdicts that were inferred from the branches' tips. Every retry of an
-- update leaves the same tip, but the forge applies only one of them. So the latest attempt is settled first. Once one
-- attempt is accepted, the tip proves nothing about the others, and their outcome is 'unknown'.
CREATE OR REPLACE FUNCTION gateway_settle_lost_push(push uuid, verdicts jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  PERFORM lock_repository(repository_identity) FROM (SELECT * FROM ref_updates WHERE push_id = push LIMIT 1) u;
  PERFORM gateway_settle_push(push, coalesce(jsonb_agg(CASE
    WHEN v->>'outcome' = 'accepted' AND (SELECT are_tries_of_one_update(u, newest) FROM ref_updates newest
      WHERE repository_identity = u.repository_identity AND branch = u.branch AND outcome = 'accepted'
      ORDER BY id DESC LIMIT 1)
    THEN v || '{"outcome": "unknown"}' ELSE v END), '[]'))
  FROM jsonb_array_elements(verdicts) v JOIN ref_updates u ON u.push_id = push AND u.branch = v->>'branch'
  WHERE v->>'outcome' <> 'accepted' OR NOT EXISTS (SELECT FROM ref_updates retry
    WHERE repository_identity = u.repository_identity AND outcome = 'pending' AND id > u.id
      AND are_tries_of_one_update(u, retry));
END $$;
CALL expose('gateway_settle_lost_push', 'hangar_gateway');

-- Returns pending pushes whose lease has expired, so no gateway is handling them. A push that was never forwarded can
-- be settled without asking the forge. For the others, `forge` has the URL and credential with which to ask, from any
-- Repository with the same identity.
CREATE OR REPLACE FUNCTION gateway_unsettled_pushes() RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT coalesce(jsonb_agg(push), '[]') FROM (
    SELECT push_id AS id, bool_or(forwarded) AS forwarded,
      extract(epoch FROM now() - max(leased_until))::bigint AS idle_seconds,
      jsonb_agg(jsonb_build_object('branch', u.branch, 'old', old_commit, 'new', new_commit)) AS updates,
      (SELECT jsonb_build_object('url', url, 'credential', credential) FROM repositories
        WHERE identity = u.repository_identity ORDER BY name = s.repository DESC LIMIT 1) AS forge
    FROM ref_updates u JOIN sessions s ON s.id = u.session_id WHERE outcome = 'pending'
    GROUP BY push_id, u.repository_identity, s.repository HAVING max(leased_until) <= now()
    ORDER BY random() LIMIT 100) push
$$;
CALL expose('gateway_unsettled_pushes', 'hangar_gateway');

-- Records a push that was made from a person's own machine or in direct mode. No gateway saw the push, so the record
-- rests only on the companion's report.
CREATE OR REPLACE FUNCTION note_reported_push(box sandboxes, dispatch uuid, tip text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  s sessions := lock_session(box.session_id);
  old_tip text := (SELECT commit FROM branch_tips WHERE repository_identity = s.repository_identity AND branch = s.branch);
BEGIN
  IF (tip ~ '^([0-9a-f]{40}|[0-9a-f]{64})$' AND tip IS DISTINCT FROM old_tip) IS NOT TRUE THEN
    RETURN;
  END IF;
  PERFORM note_tip(s.repository_identity, s.branch, tip, now());
  PERFORM audit_push('branch.outside_change', box.id, dispatch, NULL, 'refs/heads/' || s.branch, old_tip, tip,
    coalesce((SELECT companion_detail(c) FROM companions c WHERE id = s.companion_id), '{"direct": true}'));
  WITH pushed AS (
    INSERT INTO ref_updates (push_id, repository_identity, branch, kind, old_commit, new_commit, person_id, by_admin,
      session_id, sandbox_id, dispatch_id, outcome, forwarded, leased_until)
    SELECT gen_random_uuid(), s.repository_identity, s.branch, CASE WHEN old_tip IS NULL THEN 'create' ELSE 'update' END,
      coalesce(old_tip, repeat('0', length(tip))), tip, s.person_id, is_admin(s.person_id), s.id, box.id, dispatch, 'accepted', true, now()
    WHERE s.job RETURNING id)
  INSERT INTO creator_records (repository_identity, branch, person_id, session_id, sandbox_id, dispatch_id,
    first_commit, created_at, ref_update_id)
  SELECT s.repository_identity, s.branch, s.person_id, s.id, box.id, dispatch, tip, now(), id FROM pushed
  ON CONFLICT DO NOTHING;
END $$;

CREATE OR REPLACE FUNCTION forget_own_commits() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  DELETE FROM own_commits WHERE session_id = NEW.id;
  RETURN NULL;
END $$;
CREATE TRIGGER forget_own_commits AFTER UPDATE OF state ON sessions FOR EACH ROW
  WHEN (NEW.state <> 'open') EXECUTE FUNCTION forget_own_commits();

-- Records the new commits in a push as its session's own, which the session may later rewrite. If `unscanned` is set,
-- it says why the push was not scanned for secrets, and that is audited.
CREATE OR REPLACE FUNCTION gateway_note_pack(push uuid, commits text[], unscanned text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  -- This commit need not wait for the disk, since settling the push flushes these rows too. If a crash loses them, the
  -- only effect is that the commits count as someone else's.
  IF unscanned IS NULL THEN
    SET LOCAL synchronous_commit = off;
  END IF;
  INSERT INTO own_commits (session_id, commit)
  SELECT session_id, unnest(commits) FROM (SELECT * FROM ref_updates WHERE push_id = push LIMIT 1) u
  ON CONFLICT DO NOTHING;
  PERFORM audit_push('push.unscanned', sandbox_id, dispatch_id, NULL, 'refs/heads/' || branch, old_commit, new_commit,
    jsonb_build_object('message', unscanned))
  FROM ref_updates WHERE push_id = push AND unscanned IS NOT NULL;
END $$;
CALL expose('gateway_note_pack(uuid, text[], text)', 'hangar_gateway');

-- Like the function above. `below_tips` has each pushed tip, with the new commits that it builds on.
CREATE OR REPLACE FUNCTION gateway_note_pack(push uuid, commits text[], unscanned text, below_tips jsonb) RETURNS void
LANGUAGE sql AS $$
  SELECT gateway_note_pack(push, commits, unscanned);
  INSERT INTO pushed_commits (commit, tip, sandbox_id)
  SELECT below, new_commit, sandbox_id FROM ref_updates, jsonb_array_elements_text(below_tips->new_commit) below
  WHERE push_id = push ON CONFLICT DO NOTHING;
$$;
CALL expose('gateway_note_pack(uuid, text[], text, jsonb)', 'hangar_gateway');

-- Returns one of `commits` that the session did not push itself, or null if there is none.
CREATE OR REPLACE FUNCTION gateway_foreign_commit(session uuid, commits text[]) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT id FROM unnest(commits) id WHERE NOT EXISTS (SELECT FROM own_commits WHERE session_id = session AND commit = id) LIMIT 1
$$;
CALL expose('gateway_foreign_commit', 'hangar_gateway');
