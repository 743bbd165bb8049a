-- The name that the identity provider gave at the last sign-in.
ALTER TABLE people ADD full_name text;

ALTER TABLE messages
  ADD edited_at timestamptz,
  ADD removed_at timestamptz,
  ADD removed_by uuid REFERENCES people,
  -- True if the agent had been given text that was later edited or removed.
  ADD seen_by_agent boolean NOT NULL DEFAULT false;

-- The index in libs/store/src/search_index.rs replaces this one.
DROP INDEX messages_words_idx;

ALTER TABLE rooms ADD archived_at timestamptz;

-- The people who have written or been mentioned in a room.
CREATE TABLE room_followers (
  person_id uuid NOT NULL REFERENCES people,
  room_id uuid NOT NULL REFERENCES rooms,
  PRIMARY KEY (person_id, room_id)
);
INSERT INTO room_followers (person_id, room_id) SELECT DISTINCT author_id, room_id FROM messages WHERE author_id IS NOT NULL;
CALL secure('room_followers');

CREATE TABLE mentions (
  message_id uuid NOT NULL REFERENCES messages ON DELETE CASCADE,
  person_id uuid NOT NULL REFERENCES people,
  -- These two are the message's, so that one index finds a person's unread mentions.
  room_id uuid NOT NULL,
  number bigint NOT NULL,
  PRIMARY KEY (message_id, person_id)
);
CREATE INDEX ON mentions (person_id, room_id, number);
CALL secure('mentions');

-- The room of the session in which a closed session or an ended job was last continued.
ALTER TABLE sessions ADD continued_in uuid;
UPDATE sessions ended SET continued_in = room FROM (
  SELECT DISTINCT ON (j.id) j.id, r.id AS room
  FROM sessions j JOIN sessions later USING (repository_identity, branch) JOIN rooms r ON r.session_id = later.id
  WHERE j.job AND NOT later.job AND later.created_at >= j.closed_at ORDER BY j.id, later.created_at) continuation
WHERE ended.id = continuation.id;

-- For a turn that tries a failed one again, the first turn that made the request.
ALTER TABLE dispatches ADD retry_of uuid;

CREATE INDEX ON audit_log (asked_by, id) WHERE asked_by IS NOT NULL;

-- The commits that a push brought to the forge below its tip. The audit log has the tip.
CREATE TABLE pushed_commits (
  commit text COLLATE "C" NOT NULL,
  tip text COLLATE "C" NOT NULL,
  sandbox_id uuid NOT NULL,
  PRIMARY KEY (commit, tip, sandbox_id)
);
CALL secure('pushed_commits');

-- The branches that the forge listed at the last probe. It is null if that failed.
ALTER TABLE repository_probes ADD branches text[], ADD has_more_branches boolean NOT NULL DEFAULT false;

-- The install's budgets, as the gateway that started last had them. It has at most one row.
CREATE TABLE install_budgets (
  is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row),
  budgets jsonb NOT NULL
);
CALL secure('install_budgets');

-- The budgets that each session's room has been warned about today.
CREATE TABLE budget_warnings (
  session_id uuid NOT NULL REFERENCES sessions,
  day date NOT NULL,
  budget text NOT NULL,
  PRIMARY KEY (session_id, day, budget)
);
CALL secure('budget_warnings');
