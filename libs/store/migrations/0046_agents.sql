ALTER TABLE repositories
  -- The agents that its SandboxClass allows, with the usual one first. It is empty while that is not known.
  ADD COLUMN agents text[] NOT NULL DEFAULT '{}',
  -- The mentions that count on its forge.
  ADD COLUMN mentions text[] NOT NULL DEFAULT '{claude}';

-- A new session's agent is null until someone chooses one, or its first sandbox joins.
ALTER TABLE sessions ADD COLUMN agent text DEFAULT 'ClaudeCode';
ALTER TABLE sessions ALTER COLUMN agent DROP DEFAULT;
