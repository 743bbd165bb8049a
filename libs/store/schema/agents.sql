-- Which agent a session or a job has. Once it has one, it keeps it.

-- `chosen` is a session's own agent, and `allowed` its Repository's list.
CREATE OR REPLACE FUNCTION agent_or_usual(chosen text, allowed text[]) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT coalesce(chosen, allowed[1], 'ClaudeCode')
$$;
GRANT EXECUTE ON FUNCTION agent_or_usual TO hangar_app;

CREATE OR REPLACE FUNCTION agent_of(s sessions) RETURNS text LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT coalesce(s.agent, agent_or_usual(NULL, (repository_of(s)).agents))
); END $$;

CREATE OR REPLACE FUNCTION agent_title(agent text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT replace(agent, 'ClaudeCode', 'Claude Code')
$$;

CREATE OR REPLACE FUNCTION agent_not_allowed(agent text, allowed text[]) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
  SELECT cause('AgentNotAllowed', format('this repository''s SandboxClass does not allow %s, only %s; an admin can add it '
    'to otherAgents', agent_title(agent), agent_title(array_to_string(allowed, ' and '))))
  WHERE agent <> ALL (allowed) AND allowed <> '{}'
$$;

-- Returns why new work on a repository cannot have this agent, or null if it can.
CREATE OR REPLACE FUNCTION agent_refusal(repository text, agent text) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT agent_not_allowed(agent, agents) FROM repositories WHERE name = repository
$$;

-- The same for the current person, who must learn nothing of a repository that they may not use.
CREATE OR REPLACE FUNCTION own_agent_refusal(repository text, agent text) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT agent_refusal(name, agent) FROM repositories
  WHERE name = repository AND no_access(required_person(), ARRAY[access_key(name, identity)]) IS NULL
$$;

-- Returns why the session's agent cannot take a turn with these options, or null if it can.
CREATE OR REPLACE FUNCTION turn_refusal(session uuid, wanted jsonb) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT CASE
    WHEN wanted->>'agent' <> own THEN cause('OtherAgent', format('this session''s agent is %s, and a session keeps its agent; '
      'ask @%s here, or start a new session for %s', agent_title(own), CASE own WHEN 'Codex' THEN 'codex' ELSE 'claude' END,
      agent_title(wanted->>'agent')))
    WHEN wanted @> '{"plan": true}' AND own = 'Codex' THEN cause('UnsupportedOption',
      'Codex cannot be held to a turn that changes nothing, so it cannot plan first; ask it for a plan in words')
  END FROM sessions s, agent_of(s) own WHERE id = session AND NOT job AND state = 'open'
$$;

CREATE OR REPLACE FUNCTION offered_agents(box sandboxes) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
  -- An older operator lists none.
  SELECT coalesce(nullif(ARRAY(SELECT jsonb_path_query(box.settings, '$.agents[*].agent') #>> '{}'), '{}'), '{ClaudeCode}')
$$;

-- Returns the name of the upstream that a sandbox has for an agent.
CREATE OR REPLACE FUNCTION upstream_of(box sandboxes, agent text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT coalesce(jsonb_path_query_first(box.settings, '$.agents[*] ? (@.agent == $agent).upstream',
    jsonb_build_object('agent', agent)) #>> '{}', 'default')
$$;

-- Settles the agent of a sandbox's session when the sandbox joins. Returns a refusal if the sandbox may not run that agent.
-- No SandboxClass limits the agents on a person's own machine.
CREATE OR REPLACE FUNCTION settle_agent(box sandboxes) RETURNS jsonb LANGUAGE sql AS $$
  UPDATE sessions s SET agent = CASE WHEN box.pod_name IS NULL THEN agent_of(s) ELSE (offered_agents(box))[1] END
  WHERE id = box.session_id AND agent IS NULL;
  SELECT agent_not_allowed(agent, offered_agents(box)) FROM sessions WHERE id = box.session_id AND box.pod_name IS NOT NULL;
$$;

CREATE OR REPLACE FUNCTION operator_put_agents(repository text, allowed text[]) RETURNS void LANGUAGE sql AS $$
  UPDATE repositories SET agents = allowed WHERE name = repository AND agents <> allowed
$$;
CALL expose('operator_put_agents', 'hangar_operator');
