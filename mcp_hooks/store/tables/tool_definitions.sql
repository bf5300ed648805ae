-- name: insert_tool_origin
INSERT INTO tool_origins (origin) VALUES (:origin) ON CONFLICT (origin) DO NOTHING

-- name: get_tool_definition_states
SELECT digest, is_listed, accepted_at FROM tool_definitions WHERE origin = :origin

-- name: insert_tool_definition
INSERT INTO tool_definitions (origin, digest, server, tool, sealed, is_listed, first_seen_at, accepted_at)
VALUES (:origin, :digest, :server, :tool, :sealed, 1, :now, :accepted_at)

-- name: set_tool_definitions_listed
UPDATE tool_definitions SET is_listed = :is_listed WHERE origin = :origin AND digest IN :digests

-- name: delete_abandoned_tool_definitions
DELETE FROM tool_definitions
WHERE origin = :origin AND is_listed = 0 AND accepted_at IS NULL AND first_seen_at < :oldest

-- name: get_accepted_tool_definition
SELECT sealed FROM tool_definitions WHERE origin = :origin AND tool = :tool AND accepted_at IS NOT NULL
ORDER BY accepted_at DESC LIMIT 1

-- name: get_pending_tool_definitions
SELECT origin, digest, server, tool, sealed FROM tool_definitions WHERE accepted_at IS NULL AND is_listed = 1
ORDER BY server, tool, first_seen_at

-- name: accept_tool_definition
UPDATE tool_definitions SET accepted_at = :now WHERE origin = :origin AND digest = :digest
