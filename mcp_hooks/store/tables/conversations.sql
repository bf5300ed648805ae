-- name: insert_conversation_tool
INSERT INTO conversation_tools (conversation, tool, ran_at) VALUES (:conversation, :tool, :now)
ON CONFLICT (conversation, tool) DO UPDATE SET ran_at = excluded.ran_at

-- name: select_conversation_tools
SELECT tool FROM conversation_tools WHERE conversation = :conversation

-- name: prune_conversation_tools
DELETE FROM conversation_tools WHERE ran_at < :before

-- name: continue_sessionless
INSERT INTO sessionless_conversations AS known (caller_and_client, id, last_call_at) VALUES (:key, :id, :now)
ON CONFLICT (caller_and_client) DO UPDATE
SET id = CASE WHEN known.last_call_at < :silent_since THEN excluded.id ELSE known.id END, last_call_at = :now
RETURNING id

-- name: prune_sessionless
DELETE FROM sessionless_conversations WHERE last_call_at < :before

-- name: save_conversation_project
INSERT INTO conversations AS known (caller, id, project, seen_at) VALUES (:caller, :id, :project, :now)
ON CONFLICT (id, caller) DO UPDATE SET project = COALESCE(known.project, excluded.project), seen_at = :now
RETURNING project

-- name: save_conversation_state
INSERT INTO conversations (caller, id, client, seen_at, process, state, since, turn)
VALUES (:caller, :id, :client, :seen_at, :process, :state, :since, :turn)
ON CONFLICT (id, caller) DO UPDATE
SET client = excluded.client, seen_at = excluded.seen_at, process = excluded.process, state = excluded.state,
    since = excluded.since, turn = excluded.turn

-- name: add_conversation_calls
INSERT INTO conversations AS known (caller, id, project, client, seen_at, session_id, calls, last_call_seq)
VALUES (:caller, :id, :project, :client, :seen_at, :session_id, :calls, :last_call_seq)
ON CONFLICT (id, caller) DO UPDATE
SET project = COALESCE(known.project, excluded.project), client = COALESCE(known.client, excluded.client),
    seen_at = CASE WHEN excluded.seen_at > known.seen_at THEN excluded.seen_at ELSE known.seen_at END,
    session_id = COALESCE(known.session_id, excluded.session_id), calls = known.calls + excluded.calls,
    last_call_seq = excluded.last_call_seq

-- name: select_conversations
SELECT caller, id, seen_at, project, client, calls, last_call_seq, state, since, turn,
    COALESCE(process, (SELECT process FROM processes WHERE session_id = conversations.session_id)) AS process
FROM conversations WHERE 1 = 1
    AND caller = :caller  -- if caller
    AND id = :id  -- if id
    AND substr(id, 1, length(:prefix)) = :prefix  -- if prefix
    AND state IN :states AND substr(process, 1, length(:machine)) = :machine  -- if states
ORDER BY seen_at DESC LIMIT :limit  -- if limit

-- name: conversation_ids_beside
SELECT (SELECT MAX(id) FROM conversations WHERE id < :id) AS before, (SELECT MIN(id) FROM conversations WHERE id > :id) AS after

-- name: conversation_groups
SELECT project, client, caller, SUM(calls) AS calls FROM conversations GROUP BY project, client, caller

-- name: insert_turn_event
INSERT INTO turn_events (seq, caller, conversation_id) VALUES (:seq, :caller, :conversation_id)

-- name: select_turn_events
SELECT seq FROM turn_events WHERE conversation_id = :id AND caller = :caller AND seq > :after AND seq <= :upto
ORDER BY seq
    DESC  -- if newest_first
LIMIT :limit

-- name: prune_turn_events
DELETE FROM turn_events WHERE seq <= :upto

-- name: prune_conversations
DELETE FROM conversations WHERE seen_at < :before

-- name: insert_process
INSERT INTO processes (session_id, process, started_at) VALUES (:session_id, :process, :now)
ON CONFLICT (session_id) DO NOTHING

-- name: select_process
SELECT process FROM processes WHERE session_id = :session_id

-- name: prune_processes
DELETE FROM processes
WHERE started_at < :before AND session_id NOT IN (SELECT session_id FROM conversations WHERE session_id IS NOT NULL)
