ALTER TABLE repositories ADD all_project_settings boolean NOT NULL DEFAULT false;

ALTER TABLE sessions
  -- The model and the effort that were chosen for the session.
  ADD choice jsonb NOT NULL DEFAULT '{}',
  -- The commands and skills that the session's companion last reported.
  ADD commands jsonb NOT NULL DEFAULT '[]';

ALTER TABLE dispatches
  ADD options jsonb NOT NULL DEFAULT '{}',
  -- The attachments that the agent may fetch.
  ADD attachments uuid[] NOT NULL DEFAULT '{}',
  -- What the agent is waiting to be told.
  ADD question jsonb,
  -- How long the agent waited for the answers to earlier questions.
  ADD waited_seconds bigint NOT NULL DEFAULT 0,
  ADD cancelled_by uuid REFERENCES people,
  -- The branch's tip before the turn, while the turn's commits can be undone.
  ADD start_commit text;
CREATE INDEX ON dispatches (position) WHERE question IS NOT NULL;

-- For a message to a running turn, whether the agent has read it.
ALTER TABLE messages ADD delivery text;

-- The existing rows already satisfy the wider rule, so they are not scanned.
ALTER TABLE room_events DROP CONSTRAINT room_events_kind_check, ADD CONSTRAINT room_events_kind_check
  CHECK (kind IN ('message', 'reactions', 'changed', 'dispatch', 'console', 'setup', 'room')) NOT VALID;

-- What people send to a running turn: steering and answers.
CREATE TABLE inbox (
  dispatch_id uuid NOT NULL REFERENCES dispatches,
  number integer NOT NULL,
  person_id uuid NOT NULL REFERENCES people,
  message_id uuid NOT NULL,
  -- The texts are cleared when the dispatch ends. The message and the dispatch's brief keep them.
  brief text,
  answer jsonb,
  is_read boolean NOT NULL DEFAULT false,
  PRIMARY KEY (dispatch_id, number)
);
CALL secure('inbox');

CREATE TABLE attachments (
  id uuid PRIMARY KEY,
  position bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
  -- Null until the file is sent with a message.
  message_id uuid REFERENCES messages ON DELETE CASCADE,
  -- Whose quota the file counts against. For a file from the agent, this is the person who asked.
  person_id uuid REFERENCES people,
  -- Set only for a file from the agent.
  dispatch_id uuid REFERENCES dispatches,
  name text NOT NULL,
  media_type text NOT NULL,
  size bigint NOT NULL DEFAULT 0,
  is_complete boolean NOT NULL DEFAULT false,
  created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON attachments (message_id);
CREATE INDEX ON attachments (person_id);
CREATE INDEX ON attachments (dispatch_id);
CALL secure('attachments');

-- A file is stored in pieces, so that no server has to hold a whole one in memory.
CREATE TABLE attachment_chunks (
  attachment_id uuid NOT NULL REFERENCES attachments ON DELETE CASCADE,
  number integer NOT NULL,
  content bytea NOT NULL,
  PRIMARY KEY (attachment_id, number)
);
CALL secure('attachment_chunks');
