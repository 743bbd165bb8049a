-- Where a sandbox may connect through the gateway.

-- Returns the hosts that the agent's sandbox may reach and, in direct mode, the forge's URL and the credential's name.
CREATE OR REPLACE FUNCTION gateway_egress(token bytea) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT CASE WHEN box.id IS NULL THEN refused(revoked()) ELSE ok(sandbox_context(box) || jsonb_build_object(
    'allow_hosts', coalesce(box.settings->'allow_hosts', '[]'),
    -- Host credentials go by this name, which whoever adds a repository on the web can choose.
    'repository', (SELECT name FROM sessions s, repository_of(s) WHERE s.id = box.session_id AND NOT self_service),
    'direct', (SELECT jsonb_build_object('url', url, 'credential', credential) FROM sessions s, repository_of(s)
      WHERE s.id = box.session_id AND direct))) END
  FROM agents_sandbox(token) box
$$;
CALL expose('gateway_egress', 'hangar_gateway');

-- Returns the key of the gateways' certificate authority. The first one that a gateway offers stays.
CREATE OR REPLACE FUNCTION gateway_authority_key(offered text) RETURNS text LANGUAGE sql AS $$
  INSERT INTO gateway_authority (private_key) VALUES (offered) ON CONFLICT DO NOTHING;
  SELECT private_key FROM gateway_authority;
$$;
CALL expose('gateway_authority_key', 'hangar_gateway');

-- Audits a refused connection, and shows the notice in the running turn's console, or in the room if no turn is
-- running. Each distinct notice is reported once per turn, up to 20 notices.
CREATE OR REPLACE FUNCTION gateway_refuse_host(token bytea, host text, notice text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  box sandboxes := agents_sandbox(token);
  s sessions := lock_session(box.session_id);
  turn uuid := (running_dispatch(box)).id;
BEGIN
  UPDATE sandboxes SET notices = notices || notice WHERE id = box.id AND notice <> ALL (notices) AND cardinality(notices) < 20;
  IF FOUND THEN
    PERFORM audit_push('egress.refused', box.id, turn, NULL, NULL, NULL, NULL, jsonb_build_object('host', host));
    PERFORM tell(room_of(s.id), 'Hangar refused a connection: ' || notice) WHERE turn IS NULL;
  END IF;
END $$;
CALL expose('gateway_refuse_host', 'hangar_gateway');
