-- name: select_subscriptions
SELECT * FROM subscriptions
WHERE ended_at IS NULL  -- if live
WHERE ended_at IS NOT NULL  -- if ended
    AND id = :id  -- if id
ORDER BY subscribed_at, id

-- name: save_subscription
INSERT INTO subscriptions (
    id, kind, owner, has_token, project, subscribed_at, options, target, endpoint, fingerprint, expires_at
) VALUES (:id, :kind, :owner, :has_token, :project, :now, :options, :target, :endpoint, :fingerprint, :expires_at)
ON CONFLICT (id) DO UPDATE SET options = excluded.options, target = excluded.target, endpoint = excluded.endpoint,
    fingerprint = excluded.fingerprint, expires_at = excluded.expires_at,
    changed_at = CASE WHEN subscriptions.options = excluded.options AND subscriptions.fingerprint IS NULL
        THEN subscriptions.changed_at ELSE :now END

-- name: revive_subscription
UPDATE subscriptions SET ended_at = NULL, subscribed_at = :now, every_project = 0, failing_since = NULL, last_error = NULL
WHERE id = :id AND ended_at IS NOT NULL

-- name: set_paused
UPDATE subscriptions SET paused = :reason WHERE id = :id

-- name: set_awaits_operator
UPDATE subscriptions SET awaits_operator = :awaits WHERE id = :id

-- name: end_subscription
UPDATE subscriptions SET ended_at = :now, endpoint = NULL, awaits_operator = 0, paused = :paused WHERE id = :id

-- name: stopped_subscriptions
SELECT * FROM subscriptions WHERE owner = :owner AND paused = :reason

-- name: ended_with_backlog
SELECT id FROM subscriptions WHERE ended_at IS NOT NULL AND pending_count + dlq_count > 0

-- name: prune_subscriptions
DELETE FROM subscriptions
WHERE ended_at < :before AND paused IS NULL
    AND NOT EXISTS (SELECT 1 FROM deliveries WHERE subscription_id = subscriptions.id)

-- name: set_revision
UPDATE state SET revision = :revision

-- name: count_owned
SELECT COUNT(*) FROM subscriptions WHERE owner = :owner AND COALESCE(project, '') = :project AND ended_at IS NULL

-- name: adjust_counts
UPDATE subscriptions
SET pending_count = pending_count + :pending, dlq_count = dlq_count + :dead, overflow_count = overflow_count + :overflow
WHERE id = :id

-- name: record_health
UPDATE subscriptions
SET dispatch_count = dispatch_count + :attempts, failure_count = failure_count + :failures
    , pending_count = pending_count - :acknowledged
    , last_success_at = :succeeded_at  -- if succeeded_at
    , failing_since = NULL, last_error = NULL  -- if well
    , failing_since = COALESCE(failing_since, :now), last_error = :error  -- if error
WHERE id = :id

-- name: record_activity
INSERT INTO activity (hour, acknowledged, failed) VALUES (:hour, :acknowledged, :failed)
ON CONFLICT (hour) DO UPDATE
SET acknowledged = activity.acknowledged + excluded.acknowledged, failed = activity.failed + excluded.failed

-- name: select_activity
SELECT * FROM activity WHERE hour >= :hour ORDER BY hour

-- name: prune_activity
DELETE FROM activity WHERE hour < :hour

-- name: healthy_subscriptions
SELECT id FROM subscriptions
WHERE id IN :ids AND failing_since IS NULL AND NOT EXISTS (SELECT 1 FROM breakers WHERE subscription_id = id)

-- name: failing_since
SELECT failing_since FROM subscriptions WHERE id = :id
