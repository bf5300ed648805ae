-- name: add_request_turn
INSERT INTO request_turns (subscription_id, taken_at, requests)
SELECT id, 0, 0 FROM subscriptions
WHERE id = :subscription_id AND NOT EXISTS (SELECT 1 FROM request_turns WHERE subscription_id = :subscription_id)
ON CONFLICT DO NOTHING

-- name: take_request_turn
-- On PostgreSQL workers lease concurrently, so the row lock is what gives the turn to only one process.
UPDATE request_turns SET taken_at = :now, requests = 0
WHERE subscription_id IN (
    SELECT subscription_id FROM request_turns
    WHERE subscription_id = :subscription_id AND (taken_at + requests * :gap <= :now OR taken_at > :implausible)
    FOR UPDATE SKIP LOCKED  -- if postgres
)

-- name: use_request_turn
UPDATE request_turns SET taken_at = :now, requests = :requests WHERE subscription_id = :subscription_id

-- name: next_request_turn
SELECT taken_at + requests * :gap FROM request_turns
WHERE subscription_id = :subscription_id AND taken_at <= :implausible

-- name: delete_unused_request_turns
DELETE FROM request_turns WHERE subscription_id NOT IN (SELECT id FROM subscriptions)
