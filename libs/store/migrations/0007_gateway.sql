-- What hangar_gateway may do. It has no grant on any table.

-- An agent's token works once its sandbox is checked and has a session, until it ends.
CREATE FUNCTION agents_sandbox(token bytea) RETURNS sandboxes LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT sandboxes FROM sandboxes
  WHERE agent_token_hash = token AND ended_at IS NULL AND isolation IN ('enforced', 'waived') AND session_id IS NOT NULL
); END $$;

-- By an agent's token or a delivery grant, whether or not that still works.
CREATE FUNCTION bearers_sandbox(token bytea) RETURNS sandboxes LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT sandboxes FROM sandboxes WHERE agent_token_hash = token
  UNION ALL SELECT box FROM delivery_grants JOIN sandboxes box ON box.id = sandbox_id WHERE token_hash = token
  LIMIT 1
); END $$;

CREATE FUNCTION stale_grant(g delivery_grants) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT CASE WHEN g.used THEN cause('GrantUsed', 'this delivery grant has been used')
    WHEN g.expires_at <= now() THEN cause('GrantExpired', 'this delivery grant has expired') END
$$;

CREATE FUNCTION grant_refusal(g delivery_grants, command jsonb) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT coalesce(stale_grant(g), CASE
    WHEN g.dispatch_id IS NULL THEN cause('JobMayOnlyFetch', 'a job''s agent may only fetch; its work is pushed for it')
    WHEN command->>'branch' <> g.branch THEN cause('GrantForOtherRef', format('this delivery grant is only for %s', g.branch))
    WHEN (command->>'old', command->>'new') <> (g.old_commit, g.new_commit) THEN
      cause('GrantForOtherCommit', format('this delivery grant is only for going from %s to %s', g.old_commit, g.new_commit))
  END)
$$;

CREATE FUNCTION running_dispatch(box sandboxes) RETURNS dispatches LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT dispatches FROM dispatches WHERE session_id = box.session_id AND phase = 'Running' AND sandbox_id = box.id
); END $$;

CREATE FUNCTION sandbox_at_work(box sandboxes) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT jsonb_build_object('sandbox', box.id, 'session', box.session_id, 'dispatch', (running_dispatch(box)).id)
); END $$;

-- Lets a sandbox read through alsoRead if its person may, and all who have had a turn in the session:
-- a process or a file that an earlier turn left could pass on what is read.
CREATE FUNCTION admit_read(box sandboxes, key text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  s sessions := lock_session(box.session_id);
  refusal jsonb := coalesce(no_access(s.person_id, ARRAY[key]), (
    SELECT why FROM (SELECT DISTINCT person_id FROM dispatches WHERE session_id = s.id AND started_at IS NOT NULL) asker,
      no_access(person_id, ARRAY[key]) why WHERE why IS NOT NULL LIMIT 1));
BEGIN
  UPDATE sessions SET reads = reads || key WHERE id = s.id AND key <> ALL (reads) AND refusal IS NULL;
  RETURN refusal;
END $$;

CREATE FUNCTION gateway_git_access(token bytea, repository text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  box sandboxes := agents_sandbox((bearers_sandbox(token)).agent_token_hash);
  s sessions := (SELECT mine FROM sessions mine WHERE id = box.session_id);
  own repositories := repository_of(s);
  held delivery_grants := (SELECT g FROM delivery_grants g WHERE token_hash = token);
  refusal jsonb := stale_grant(held);
  asked repositories;
BEGIN
  IF box.id IS NULL THEN
    RETURN refused(revoked());
  ELSIF own.name IS NULL THEN
    RETURN refused(repository_gone(s.repository));
  END IF;
  SELECT * INTO asked FROM repositories WHERE name = repository AND name = ANY (own.name || own.also_read);
  IF NOT FOUND THEN
    RETURN refused(cause('OtherRepository', format(
      'this sandbox may reach only %s and the Repositories in its alsoRead', own.name)));
  END IF;
  IF asked.name <> own.name AND refusal IS NULL THEN
    refusal := admit_read(box, access_key(asked.name, asked.identity));
  END IF;
  IF refusal IS NOT NULL THEN
    RETURN refused(refusal);
  END IF;
  RETURN ok(sandbox_at_work(box) || jsonb_build_object('scan', own.scan,
    'writable', asked.name = own.name AND (NOT s.job OR held.dispatch_id IS NOT NULL),
    'url', asked.url, 'credential', asked.credential));
END $$;
CALL expose('gateway_git_access', 'hangar_gateway');

CREATE FUNCTION audit_push(action text, sandbox uuid, dispatch uuid, repo text, ref text, old_commit text,
  new_commit text, detail jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO audit_log (action, person, repository, repository_identity, branch, session_id, sandbox_id,
    dispatch_id, asked_by, ref, old_commit, new_commit, detail)
  SELECT action, email_of(s.person_id), coalesce(repo, s.repository),
    CASE WHEN coalesce(repo, s.repository) = s.repository THEN s.repository_identity
      ELSE (SELECT identity FROM repositories WHERE name = repo) END,
    substring(ref FROM '^refs/heads/(.*)'), s.id, sandbox, dispatch,
    (SELECT email_of(person_id) FROM dispatches WHERE id = dispatch), ref, old_commit, new_commit, detail
  FROM sandboxes box JOIN sessions s ON s.id = box.session_id WHERE box.id = sandbox;
END $$;

CREATE FUNCTION push_lease() RETURNS timestamptz LANGUAGE sql AS $$
  SELECT clock_timestamp() + interval '10 seconds'
$$;

-- Decides a whole push. Each command is {ref, old, new} with either {branch, kind} or the gateway's own
-- {refusal}. Gives a cause for every command, or null once the push is claimed and may go ahead.
CREATE FUNCTION gateway_begin_push(token bytea, push uuid, repository text, commands jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  box sandboxes;
  s sessions;
  dispatch uuid;
  held delivery_grants;
  refusals jsonb[];
BEGIN
  box := bearers_sandbox(token);
  SELECT * INTO s FROM sessions WHERE id = box.session_id;
  PERFORM lock_repository(s.repository_identity);
  dispatch := (running_dispatch(box)).id;
  SELECT * INTO held FROM delivery_grants WHERE token_hash = token;

  refusals := ARRAY(
    SELECT CASE
      WHEN (agents_sandbox(box.agent_token_hash)).id IS NULL THEN revoked()
      WHEN (repository_of(s)).name IS DISTINCT FROM repository THEN
        cause('OtherRepository', format('this sandbox may push only to %s', s.repository))
      ELSE coalesce(c->'refusal', CASE WHEN s.job THEN grant_refusal(held, c) END,
        push_refusal(s, c->>'branch', c->>'kind')) END
    FROM jsonb_array_elements(commands) WITH ORDINALITY t(c, n) ORDER BY n);

  IF cardinality(array_remove(refusals, NULL)) > 0 THEN
    refusals := array_replace(refusals, NULL, cause('OtherRefRefused', 'another ref in this push was refused'));
    PERFORM audit_push('push.refused', box.id, dispatch, repository, c->>'ref', c->>'old', c->>'new', refusals[n])
    FROM jsonb_array_elements(commands) WITH ORDINALITY t(c, n);
    RETURN to_jsonb(refusals);
  END IF;

  UPDATE delivery_grants SET used = true WHERE token_hash = token;
  -- A push that creates a branch waits for the gateway to see that the name is free on the forge.
  INSERT INTO ref_updates (push_id, repository_identity, branch, kind, old_commit, new_commit, person_id,
    by_admin, session_id, sandbox_id, dispatch_id, forwarded, leased_until)
  SELECT push, s.repository_identity, c->>'branch', c->>'kind', c->>'old', c->>'new', s.person_id,
    is_admin(s.person_id), s.id, box.id, dispatch, NOT commands @> '[{"kind": "create"}]', push_lease()
  FROM jsonb_array_elements(commands) c;
  RETURN NULL;
END $$;
CALL expose('gateway_begin_push', 'hangar_gateway');

-- For a push that is refused before it gets as far as a decision. It may have no commands yet.
CREATE FUNCTION gateway_refuse_push(token bytea, repository text, commands jsonb, why jsonb) RETURNS void
LANGUAGE sql AS $$
  SELECT audit_push('push.refused', box.id, (running_dispatch(box)).id, repository, c->>'ref', c->>'old', c->>'new', why)
  FROM bearers_sandbox(token) box LEFT JOIN jsonb_array_elements(commands) c ON true
$$;
CALL expose('gateway_refuse_push', 'hangar_gateway');

-- Keeps the push from being settled by another gateway. False means that no more of it may be sent.
CREATE FUNCTION gateway_renew_push(push uuid, forwarding boolean) RETURNS boolean LANGUAGE sql AS $$
  WITH renewed AS (
    UPDATE ref_updates SET leased_until = push_lease(), forwarded = forwarded OR forwarding
    WHERE push_id = push AND outcome = 'pending' AND (forwarded OR leased_until > clock_timestamp())
    RETURNING *)
  SELECT EXISTS (SELECT FROM renewed JOIN sandboxes box ON box.id = sandbox_id WHERE box.ended_at IS NULL)
    AND NOT EXISTS (SELECT FROM renewed JOIN holds h USING (repository_identity, branch)
      WHERE h.session_id <> renewed.session_id)
$$;
CALL expose('gateway_renew_push', 'hangar_gateway');

-- Takes [{branch, outcome, detail}] and ends the lease: refs that are left out stay pending.
CREATE FUNCTION gateway_settle_push(push uuid, verdicts jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  settled record;
BEGIN
  -- In turn with decisions, which must see the pending row or the record and never neither.
  PERFORM lock_repository(repository_identity) FROM (SELECT * FROM ref_updates WHERE push_id = push LIMIT 1) u;
  FOR settled IN
    UPDATE ref_updates u SET outcome = v.outcome
    FROM jsonb_to_recordset(verdicts) v(branch text, outcome text, detail text)
    WHERE u.push_id = push AND u.branch = v.branch
      -- The forge's own word of success outranks a guess made while this gateway was out of reach.
      AND (u.outcome = 'pending' OR (v.outcome = 'accepted' AND u.outcome <> 'accepted'))
    RETURNING u.*, v.detail
  LOOP
    IF settled.kind = 'create' AND settled.outcome <> 'rejected' THEN
      INSERT INTO creator_records AS r VALUES (settled.repository_identity, settled.branch, settled.person_id,
        settled.session_id, settled.sandbox_id, settled.dispatch_id, settled.new_commit, settled.started_at,
        settled.id)
      ON CONFLICT (repository_identity, branch) DO UPDATE SET person_id = excluded.person_id,
        session_id = excluded.session_id, sandbox_id = excluded.sandbox_id, dispatch_id = excluded.dispatch_id,
        first_commit = excluded.first_commit, created_at = excluded.created_at,
        ref_update_id = excluded.ref_update_id
      WHERE r.ref_update_id < excluded.ref_update_id AND settled.outcome = 'accepted';
    END IF;
    IF settled.outcome = 'accepted' THEN
      PERFORM note_tip(settled.repository_identity, settled.branch,
        CASE WHEN settled.kind <> 'delete' THEN settled.new_commit END, settled.started_at);
    END IF;
    PERFORM audit_push('push.' || settled.outcome, settled.sandbox_id, settled.dispatch_id, NULL,
      'refs/heads/' || settled.branch, settled.old_commit, settled.new_commit,
      jsonb_strip_nulls(jsonb_build_object('kind', settled.kind, 'message', settled.detail)));
  END LOOP;
  UPDATE ref_updates SET leased_until = now() WHERE push_id = push AND outcome = 'pending' AND leased_until > now();
END $$;
CALL expose('gateway_settle_push', 'hangar_gateway');

CREATE FUNCTION are_tries_of_one_update(a ref_updates, b ref_updates) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
  SELECT a.id <> b.id AND (a.repository_identity, a.branch, a.session_id, a.old_commit, a.new_commit)
    = (b.repository_identity, b.branch, b.session_id, b.old_commit, b.new_commit)
$$;

-- For verdicts that were inferred from the branches' tips. A retry leaves the same tip, and the forge applies only
-- one of the tries. So the last is settled first, and once one is accepted, the tip proves nothing for the others.
CREATE FUNCTION gateway_settle_lost_push(push uuid, verdicts jsonb) RETURNS void LANGUAGE plpgsql AS $$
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

-- Pushes that no gateway is handling. What was never forwarded needs no word from the forge.
-- Otherwise any Repository with the same identity gives a way to ask it.
CREATE FUNCTION gateway_unsettled_pushes() RETURNS jsonb LANGUAGE sql STABLE AS $$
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
