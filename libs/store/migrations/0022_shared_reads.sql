-- Lets one read of a room's events serve every stream that would have read the same.

-- The places, from 0, of those tokens whose people see in this room exactly what the current person sees.
-- It must know every policy under api_room_events: they ask for barred keys and for membership, and nothing else.
CREATE FUNCTION app_same_view(room uuid, tokens bytea[], personal boolean[]) RETURNS bigint[] LANGUAGE sql STABLE AS $$
  SELECT ARRAY(SELECT place - 1 FROM unnest(tokens, personal) WITH ORDINALITY proof (token, is_personal, place)
    JOIN people p ON p.id = (SELECT token_holder(token, is_personal))
    WHERE (SELECT sees_room(room)) AND p.role IS NOT NULL AND barred(p.id) = (SELECT current_barred())
      AND ((SELECT session_id FROM rooms WHERE id = room) IS NOT NULL
        OR p.id IN (SELECT person_id FROM room_members WHERE room_id = room))
    ORDER BY place)
$$;
CALL expose('app_same_view', 'hangar_app');
