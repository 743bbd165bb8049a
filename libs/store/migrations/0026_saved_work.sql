ALTER TABLE sessions
  -- Where the base branch came from. It is null for the sessions of the first release.
  ADD base_source text CHECK (base_source IN ('named', 'default', 'inherited')),
  -- The work in the checkout that is not on the branch, as of the last turn.
  ADD unpushed jsonb,
  -- What the agent is told with its next request.
  ADD agent_notes text[] NOT NULL DEFAULT '{}',
  -- Who asked to close the session, why and when, while its running turn saves its work.
  ADD closing jsonb;
CREATE INDEX ON sessions (id) WHERE closing IS NOT NULL AND state = 'open';

-- Until this time, the companion of an ended sandbox may still store one checkpoint.
ALTER TABLE sandboxes ADD saves_until timestamptz;
CREATE INDEX ON sandboxes (saves_until) WHERE saves_until IS NOT NULL;

-- Whether each Repository can be reached on its forge. The operator asks, and a gateway finds out.
CREATE TABLE repository_probes (
  repository text PRIMARY KEY REFERENCES repositories ON DELETE CASCADE,
  -- The address, credential and default branch that `result` is about.
  subject jsonb NOT NULL,
  -- Null until a gateway has answered.
  result jsonb,
  -- When a gateway should look next. It is null if the operator has not asked since the last result.
  due_at timestamptz,
  checked_at timestamptz
);
CALL secure('repository_probes');
