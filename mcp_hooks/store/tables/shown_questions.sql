-- name: save_shown_question
INSERT INTO shown_questions (delivery_id, subscription_id, shown_at, approve_hash, deny_hash)
VALUES (:delivery_id, :subscription_id, :shown_at, :approve_hash, :deny_hash)
ON CONFLICT (delivery_id) DO UPDATE
SET shown_at = excluded.shown_at, approve_hash = excluded.approve_hash, deny_hash = excluded.deny_hash

-- name: select_shown_questions
SELECT * FROM shown_questions WHERE subscription_id = :subscription_id ORDER BY delivery_id

-- name: spend_codes
UPDATE shown_questions SET approve_hash = NULL, deny_hash = NULL WHERE delivery_id = :delivery_id

-- name: delete_shown_question
DELETE FROM shown_questions WHERE delivery_id = :delivery_id

-- name: prune_shown_questions
DELETE FROM shown_questions WHERE shown_at < :before
