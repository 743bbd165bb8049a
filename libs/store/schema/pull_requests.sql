-- The record of each pull request: reading it from the forge, and telling its room what has happened.
--
-- Only a reading changes a record. A webhook merely makes the next reading due, so an event counts once however it
-- becomes known.

CREATE POLICY with_session ON pull_requests FOR SELECT TO hangar_app
  USING (EXISTS (SELECT FROM sessions s WHERE s.id = session_id));
GRANT SELECT (id, repository_identity, number, url, session_id, standing, is_switched_off, allowed_by, trouble)
  ON pull_requests TO hangar_app;

-- `consenter` is the person who must agree to follow-ups: the owner of the machine that they would run on, or the
-- person of a job from a private room.
CREATE OR REPLACE VIEW pull_request_rights WITH (security_invoker) AS
  SELECT p.id, consenter, CASE
      WHEN (repo.follow_reviews OR repo.fix_checks > 0) IS NOT TRUE THEN 'unavailable'
      WHEN p.is_switched_off THEN 'off'
      WHEN consenter IS NOT NULL AND consenter IS DISTINCT FROM p.allowed_by THEN 'needs_consent'
      ELSE 'on' END AS follow_ups
  FROM pull_requests p JOIN sessions s ON s.id = p.session_id
  LEFT JOIN repositories repo ON (repo.name, repo.identity) = (s.repository, s.repository_identity),
  coalesce((SELECT person_id FROM companions WHERE id = s.companion_id),
    CASE WHEN s.private_room IS NOT NULL THEN s.person_id END) consenter;
GRANT SELECT ON pull_request_rights TO hangar_app;

CREATE OR REPLACE VIEW api_pull_requests WITH (security_invoker) AS
  SELECT id, repository_identity, url, standing || jsonb_build_object('id', id, 'number', number, 'url', url,
    'follow_ups', follow_ups, 'trouble', trouble) AS status
  FROM pull_requests JOIN pull_request_rights USING (id);
GRANT SELECT ON api_pull_requests TO hangar_app;

CREATE OR REPLACE FUNCTION pull_request_of(s sessions) RETURNS pull_requests LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT p FROM pull_requests p WHERE repository_identity = s.repository_identity AND number = s.pull_number
); END $$;

-- Locks a pull request's latest session, and then the pull request. Returns the pull request.
CREATE OR REPLACE FUNCTION lock_pull_request(pull uuid) RETURNS pull_requests LANGUAGE plpgsql AS $$
BEGIN
  PERFORM lock_person(person_id) FROM pull_requests p JOIN sessions s ON s.id = p.session_id WHERE p.id = pull;
  -- A session opens under the repository's lock, so from here on the latest session stays the same.
  PERFORM lock_repository(repository_identity) FROM pull_requests WHERE id = pull;
  PERFORM lock_session(session_id) FROM pull_requests WHERE id = pull;
  RETURN (SELECT p FROM pull_requests p WHERE id = pull FOR NO KEY UPDATE);
END $$;

-- Has a gateway read the pull request at once, and often for a while. A merged one cannot change any more.
CREATE OR REPLACE FUNCTION read_soon(pull uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  UPDATE pull_requests SET due_at = now(), active_at = now() WHERE id = pull AND standing->>'state' <> 'merged';
  PERFORM pg_notify('hangar_forge', '') WHERE FOUND;
END $$;

-- Makes this session or job a pull request's latest. Consent that was given for other work does not cover a machine.
CREATE OR REPLACE FUNCTION hand_over_pull_request(pull uuid, s sessions) RETURNS void LANGUAGE sql AS $$
  UPDATE pull_requests SET session_id = s.id, allowed_by = CASE WHEN s.companion_id IS NULL THEN allowed_by END
  WHERE id = pull AND session_id <> s.id;
  SELECT read_soon(pull);
$$;

-- Starts or resumes the record of the pull request that a session has just got. `outcome` is that of the task that
-- opened or found it.
CREATE OR REPLACE FUNCTION record_pull_request(s sessions, proposal jsonb, outcome jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  pull uuid;
BEGIN
  INSERT INTO pull_requests AS p (repository_identity, number, url, branch, session_id, has_backlog, opening, written,
    standing)
  VALUES (s.repository_identity, (outcome->'pull_request'->'number')::bigint, outcome->'pull_request'->>'url', s.branch,
    s.id, NOT outcome @> '{"is_new": true}',
    proposal - '{story, chosen}'::text[] || jsonb_build_object('check', proposal->'story'->'check',
      'title', CASE WHEN s.job THEN proposal->'story'->'title' END),
    nullif(outcome->'written', 'null'), jsonb_build_object('state', 'open', 'is_draft', outcome @> '{"is_draft": true}'))
  ON CONFLICT (repository_identity, number) DO UPDATE SET url = excluded.url
  RETURNING id INTO pull;
  PERFORM hand_over_pull_request(pull, s);
END $$;

CREATE OR REPLACE FUNCTION on_branch_continued() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM hand_over_pull_request((pull_request_of(NEW)).id, NEW);
  RETURN NULL;
END $$;
CREATE TRIGGER continued AFTER INSERT ON sessions FOR EACH ROW
  WHEN (NEW.pull_number IS NOT NULL AND NEW.state = 'open') EXECUTE FUNCTION on_branch_continued();

-- A job's message is tied to its dispatch, so that in a private room only those who may see the job see it.
CREATE OR REPLACE FUNCTION tell_of_pull_request(p pull_requests, news text) RETURNS void LANGUAGE sql AS $$
  SELECT tell(room_of(id), news, CASE WHEN job THEN id END) FROM sessions WHERE id = p.session_id
$$;

CREATE OR REPLACE FUNCTION on_pull_request() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM emit(room_of(id), 'room'), CASE WHEN job THEN emit(room_of(id), 'dispatch', id) END
  FROM sessions WHERE id = NEW.session_id;
  RETURN NULL;
END $$;
CREATE TRIGGER emit AFTER UPDATE ON pull_requests FOR EACH ROW
  WHEN ((OLD.standing, OLD.trouble, OLD.is_switched_off, OLD.allowed_by)
    IS DISTINCT FROM (NEW.standing, NEW.trouble, NEW.is_switched_off, NEW.allowed_by))
  EXECUTE FUNCTION on_pull_request();

-- Notes that a signed webhook is about a pull request, which it names by its number or its head commit. Returns null if
-- Hangar does not follow that pull request, and otherwise whether the next reading also decides on its reviews.
CREATE OR REPLACE FUNCTION app_note_activity(signed_for text, path text, numbers bigint[], head text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  concerned record;
  decides_reviews boolean;
BEGIN
  FOR concerned IN
    SELECT p.id, repo.follow_reviews FROM repositories repo
    JOIN pull_requests p ON p.repository_identity = repo.identity
    JOIN sessions s ON s.id = p.session_id AND s.repository = repo.name
    WHERE credential = signed_for AND right(identity, length(path) + 1) = '/' || lower(path)
      AND (p.number = ANY (numbers) OR p.standing->>'head' = head)
    ORDER BY p.id
  LOOP
    PERFORM read_soon(concerned.id);
    decides_reviews := concerned.follow_reviews;
  END LOOP;
  RETURN decides_reviews;
END $$;
CALL expose('app_note_activity', 'hangar_app');

-- Leases the pull request that has been due for longest, for more time than a gateway takes to read it.
CREATE OR REPLACE FUNCTION gateway_next_pull_request() RETURNS jsonb LANGUAGE sql AS $$
  UPDATE pull_requests p SET leased_until = now() + interval '2 minutes', due_at = now() + interval '2 minutes'
  WHERE id = (SELECT id FROM pull_requests WHERE due_at <= now() AND leased_until <= now()
    ORDER BY due_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED)
  RETURNING jsonb_build_object('id', id, 'number', number, 'quiet_seconds', seconds_since(active_at),
    'repository', (SELECT on_forge(repo) FROM sessions s, repository_of(s) repo
      WHERE s.id = p.session_id AND repo.forge <> 'Plain'))
$$;
CALL expose('gateway_next_pull_request', 'hangar_gateway');

-- Stores the events that are new, and tells the room of them in order. Each is {key, kind, news, asks}.
CREATE OR REPLACE FUNCTION note_events(p pull_requests, events jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  repo CONSTANT repositories := (SELECT repository_of(s) FROM sessions s WHERE id = p.session_id);
  follow_ups CONSTANT text := (SELECT r.follow_ups FROM pull_request_rights r WHERE id = p.id);
  fresh record;
  failed_checks text[];
  check_hint text;
BEGIN
  -- A comment may have been deleted since, and a check may be running again or be for an earlier commit.
  DELETE FROM pull_request_events e WHERE pull_request_id = p.id AND is_waiting
    AND NOT events @> jsonb_build_array(jsonb_build_object('key', e.key));
  -- A review may have been withdrawn or dismissed while it waited.
  UPDATE pull_request_events e SET is_waiting = false WHERE pull_request_id = p.id AND is_waiting
    AND events @> jsonb_build_array(jsonb_build_object('key', e.key, 'asks', false));
  FOR fresh IN
    SELECT seen.*, p.has_backlog OR (p.has_old_comments AND kind = 'review') AS is_old, CASE
      WHEN NOT asks THEN NULL
      WHEN kind = 'review' AND NOT repo.follow_reviews THEN
        'For the agent to follow up on reviews, set pullRequests.followReviews on the Repository.'
      WHEN kind = 'check' AND repo.fix_checks = 0 THEN
        'For the agent to mend checks, set pullRequests.fixChecks on the Repository.'
      WHEN follow_ups = 'off' THEN 'Follow-ups are switched off.' END AS why_not,
      CASE WHEN asks AND follow_ups = 'needs_consent' THEN 'The agent follows up once that is allowed.' END AS delay
    FROM ROWS FROM (jsonb_to_recordset(events) AS (key text, kind text, news text, asks boolean)) WITH ORDINALITY seen
    WHERE NOT EXISTS (SELECT FROM pull_request_events e WHERE pull_request_id = p.id AND e.key = seen.key)
    ORDER BY ordinality
  LOOP
    INSERT INTO pull_request_events (pull_request_id, key, kind, is_waiting)
    VALUES (p.id, fresh.key, fresh.kind, fresh.asks AND fresh.why_not IS NULL AND NOT fresh.is_old)
    ON CONFLICT DO NOTHING;
    CONTINUE WHEN fresh.is_old OR NOT FOUND;
    UPDATE pull_requests SET active_at = now() WHERE id = p.id;
    IF fresh.kind = 'check' AND fresh.asks THEN
      failed_checks := failed_checks || fresh.news;
      check_hint := coalesce(fresh.why_not, fresh.delay);
    ELSE
      -- Without followReviews, a mention on the pull request of an issue's job still starts a job, through its webhook.
      PERFORM tell_of_pull_request(p, concat_ws(' ', fresh.news,
        CASE WHEN issue IS NULL OR repo.follow_reviews THEN coalesce(fresh.why_not, fresh.delay) END))
      FROM sessions WHERE id = p.session_id;
    END IF;
  END LOOP;
  PERFORM tell_of_pull_request(p, concat_ws(' ', format('On pull request #%s, %s failed: %s.', p.number,
    CASE cardinality(failed_checks) WHEN 1 THEN 'a check' ELSE cardinality(failed_checks) || ' checks' END,
    array_to_string(failed_checks[:10], ', ')), check_hint))
  WHERE failed_checks IS NOT NULL;
END $$;

-- Stores a reading, which is {standing, events, has_comments, merged_by}. Returns the follow-up that can start now, or null.
CREATE OR REPLACE FUNCTION gateway_note_reading(pull uuid, reading jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  p pull_requests := lock_pull_request(pull);
  was CONSTANT jsonb := p.standing;
  standing_now CONSTANT jsonb := reading->'standing';
  state CONSTANT text := standing_now->>'state';
BEGIN
  -- Checks can look green before a slow one has reported, so a mend's own commit never renews the tries.
  IF was->>'checks_state' = 'passed' AND was->'head' <> standing_now->'head' AND NOT EXISTS (
    SELECT FROM dispatches_on(p) d WHERE follow_up->>'kind' = 'check'
      AND (finished_at IS NULL OR commit = standing_now->>'head')) THEN
    p.fix_tries := 0;
  END IF;
  UPDATE pull_requests SET standing = standing_now, fix_tries = p.fix_tries, has_backlog = false,
    has_old_comments = (has_backlog OR has_old_comments) AND reading @> '{"has_comments": false}',
    active_at = CASE WHEN has_backlog OR standing = standing_now THEN active_at ELSE now() END
  WHERE id = pull AND (has_backlog OR has_old_comments OR standing <> standing_now);
  PERFORM note_events(p, reading->'events');
  PERFORM tell_of_pull_request(p, format('Pull request #%s %s.', p.number, news)) FROM (VALUES
    ('is ready for review', state = 'open' AND was @> '{"is_draft": true}' AND standing_now @> '{"is_draft": false}'),
    ('conflicts with its base. Update branch has the agent resolve that',
      state = 'open' AND standing_now @> '{"has_conflicts": true}' AND NOT was @> '{"has_conflicts": true}'),
    ('was reopened', state = 'open' AND was->>'state' = 'closed'),
    ('was closed without being merged', state = 'closed' AND was->>'state' = 'open'),
    (concat('was merged', ' by ' || (reading->>'merged_by')), state = 'merged' AND was->>'state' <> 'merged')
  ) change(news, has_happened) WHERE has_happened AND NOT p.has_backlog;
  IF state <> 'open' THEN
    PERFORM stop_follow_ups(p);
  END IF;
  IF state = 'merged' AND was->>'state' <> 'merged' THEN
    UPDATE pull_requests SET written = NULL, opening = NULL WHERE id = pull RETURNING * INTO p;
    PERFORM audit_session('pull_request.merged', s, NULL,
      jsonb_build_object('number', p.number, 'merged_by', reading->'merged_by', 'commit', standing_now->'head')),
      note_merge(s, p)
    FROM sessions s WHERE id = p.session_id;
  END IF;
  RETURN next_follow_up(pull);
END $$;
CALL expose('gateway_note_reading', 'hangar_gateway');

-- Ends a lease, and schedules the next reading. Hangar stops polling after a day for a pull request that is closed, and
-- after a month for one on which nothing happens. A webhook or new work starts it again.
CREATE OR REPLACE FUNCTION gateway_end_reading(pull uuid, pause_seconds bigint, why text) RETURNS void LANGUAGE sql AS $$
  SELECT lock_session(session_id) FROM pull_requests WHERE id = pull AND trouble IS DISTINCT FROM why;
  UPDATE pull_requests SET leased_until = now(), trouble = why, due_at = CASE
    WHEN standing->>'state' = 'merged' THEN NULL
    -- Something happened during the reading, perhaps after this transaction began.
    WHEN due_at <= clock_timestamp() THEN due_at
    WHEN active_at > now() - CASE standing->>'state' WHEN 'open' THEN interval '30 days' ELSE interval '1 day' END
    THEN now() + pause_seconds * interval '1 second' END
  WHERE id = pull;
$$;
CALL expose('gateway_end_reading', 'hangar_gateway');
