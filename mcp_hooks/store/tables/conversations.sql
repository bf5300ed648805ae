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

-- name: select_conversation_project
SELECT project FROM conversation_projects WHERE conversation = :conversation

-- name: save_conversation_project
INSERT INTO conversation_projects (conversation, project, seen_at) VALUES (:conversation, :project, :now)
ON CONFLICT (conversation) DO UPDATE SET seen_at = excluded.seen_at
RETURNING project

-- name: prune_conversation_projects
DELETE FROM conversation_projects WHERE seen_at < :before
