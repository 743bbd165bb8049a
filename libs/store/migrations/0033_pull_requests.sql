-- The existing rows already satisfy the wider rule, so they are not scanned.
ALTER TABLE repositories DROP CONSTRAINT repositories_forge_check, ADD CONSTRAINT repositories_forge_check
  CHECK (forge IN ('GitHub', 'Gitea', 'GitLab', 'Plain')) NOT VALID;

ALTER TABLE repositories
  ADD follow_reviews boolean NOT NULL DEFAULT false,
  -- How many times in a row the agent may try to mend a pull request's checks.
  ADD fix_checks integer NOT NULL DEFAULT 0,
  ADD forge_tools boolean NOT NULL DEFAULT false,
  ADD protected_paths text[] NOT NULL DEFAULT '{}';

ALTER TABLE sessions
  -- The session's last pull request that was merged, as {number, branch, commit, base}. It also has `is_pending` until
  -- the session has left that branch, `late_commit` if it pushed there after the merge, and `is_settled` once a turn
  -- has succeeded on the next branch.
  ADD merged jsonb,
  -- The commit that the session's rows in diff_files are about, and how many files it changes.
  ADD diff jsonb;

ALTER TABLE dispatches
  -- The branch that the dispatch ran on, and its pull request. Both are null while they are still its session's.
  ADD branch text,
  ADD pull_request text,
  -- The title and the description that the agent wrote for the branch's pull request.
  ADD proposal jsonb,
  -- For a dispatch that an event on a pull request started: {kind, head, asked_by, threads, has_summary}.
  ADD follow_up jsonb;

-- GitLab numbers its issues and its merge requests apart.
ALTER TABLE forge_triggers ADD on_pull boolean NOT NULL DEFAULT false;

CREATE TABLE pull_requests (
  id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
  repository_identity text NOT NULL,
  number bigint NOT NULL,
  url text NOT NULL,
  branch text NOT NULL,
  -- The latest session or job on the branch.
  session_id uuid NOT NULL REFERENCES sessions,
  -- Its state, reviews, checks and conflicts, as the forge last gave them.
  standing jsonb NOT NULL DEFAULT '{"state": "open"}',
  -- True until the first reading of a pull request that has a past. Nothing in that past starts any work.
  has_backlog boolean NOT NULL,
  -- True while the comments of that past are still unread, because the forge refused to list them.
  has_old_comments boolean NOT NULL DEFAULT false,
  -- What its description says besides the story of the work, such as who asked for it.
  opening jsonb,
  -- The title and the description as Hangar last wrote them, by which it can tell a person's edits.
  written jsonb,
  is_switched_off boolean NOT NULL DEFAULT false,
  -- Who has agreed to follow-ups, where those need someone's consent.
  allowed_by uuid REFERENCES people,
  -- How many times in a row the agent has tried to mend its checks.
  fix_tries integer NOT NULL DEFAULT 0,
  -- Why the last reading failed, or was incomplete.
  trouble text,
  created_at timestamptz NOT NULL DEFAULT now(),
  active_at timestamptz NOT NULL DEFAULT now(),
  -- When a gateway should read it next. It is null once Hangar has stopped polling.
  due_at timestamptz DEFAULT now(),
  leased_until timestamptz NOT NULL DEFAULT now(),
  UNIQUE (repository_identity, number)
);
CREATE INDEX ON pull_requests (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX ON pull_requests (repository_identity, url);
CREATE INDEX ON pull_requests (repository_identity, branch);
CALL secure('pull_requests');

-- Each review, comment and check result that Hangar has seen, by the forge's id for it. Their texts stay on the forge.
CREATE TABLE pull_request_events (
  pull_request_id uuid NOT NULL REFERENCES pull_requests,
  key text NOT NULL,
  position bigint GENERATED ALWAYS AS IDENTITY,
  kind text NOT NULL CHECK (kind IN ('review', 'check')),
  -- True while it asks for a follow-up that has not been started or refused.
  is_waiting boolean NOT NULL,
  seen_at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (pull_request_id, key)
);
CALL secure('pull_request_events');

-- What a session's branch changes, one row for each file.
CREATE TABLE diff_files (
  session_id uuid NOT NULL REFERENCES sessions,
  number integer NOT NULL,
  file jsonb NOT NULL,
  patch text,
  PRIMARY KEY (session_id, number)
);
CALL secure('diff_files');

-- Hangar follows the earlier pull requests too, unless their work ended over a month ago.
INSERT INTO pull_requests (repository_identity, number, url, branch, session_id, has_backlog, active_at)
SELECT DISTINCT ON (repository_identity, pull_number) repository_identity, pull_number, pull_request, branch, id, true,
  coalesce(closed_at, now())
FROM sessions WHERE pull_number IS NOT NULL AND coalesce(closed_at, now()) > now() - interval '30 days'
ORDER BY repository_identity, pull_number, created_at DESC;
