-- name: next_approval_revision
UPDATE approval_clock SET revision = revision + 1 RETURNING revision

-- name: insert_approval
INSERT INTO approvals (
    id, digest, status, owner, agent_id, tool, server, arguments, session, subscribers, requested_at, ttl_seconds, expires_at
) VALUES (
    :id, :digest, :status, :owner, :agent_id, :tool, :server, :arguments, :session, :subscribers, :requested_at,
    :ttl_seconds, :expires_at
)

-- name: update_approval
UPDATE approvals SET digest = :digest, status = :status, expires_at = :expires_at, decided_by = :decided_by, reason = :reason
WHERE id = :id AND digest IS NOT NULL
RETURNING id

-- name: use_approval
UPDATE approvals SET status = 'used', digest = NULL WHERE id = :id AND status = 'approved' AND digest IS NOT NULL
RETURNING id

-- name: save_approval_details
INSERT INTO approval_details (
    id, context, steps, revision, waiter, waiting_until, used_digest, used_at, ran_before_at, grant_scope, grant_id
) VALUES (
    :id, :context, :steps, :revision, :waiter, :waiting_until, :used_digest, :used_at, :ran_before_at, :grant_scope,
    :grant_id
)
ON CONFLICT (id) DO UPDATE
SET context = excluded.context, steps = excluded.steps, revision = excluded.revision, waiter = excluded.waiter,
    waiting_until = excluded.waiting_until, used_digest = excluded.used_digest, used_at = excluded.used_at,
    grant_id = excluded.grant_id

-- name: end_approval_wait
UPDATE approval_details SET waiting_until = NULL WHERE id = :id AND waiter = :waiter

-- name: select_approvals
SELECT approvals.*, COALESCE(context, '{}') AS context, COALESCE(steps, '[]') AS steps, COALESCE(revision, 0) AS revision,
    waiter, waiting_until, used_digest, used_at, ran_before_at, grant_scope, grant_id
FROM approvals LEFT JOIN approval_details USING (id) WHERE 1 = 1
    AND id = :id  -- if id
    AND digest = :digest  -- if digest
    AND substr(id, 1, length(:prefix)) = :prefix  -- if prefix
    AND digest IS NOT NULL AND expires_at <= :lapsed_by  -- if lapsed_by
    AND digest IS NOT NULL AND expires_at > :pending_at AND status = 'pending'  -- if pending_at
    AND digest IS NOT NULL AND grant_scope = :open_in_scope  -- if open_in_scope
    AND (status <> 'pending' OR expires_at <= :settled_by)  -- if settled_by
    AND (requested_at, id) < (:before_time, :before_id)  -- if before_id
ORDER BY requested_at DESC, id DESC LIMIT :limit  -- if limit

-- name: count_pending_approvals
SELECT count(*) FROM approvals WHERE status = 'pending'
    AND owner = :owner  -- if owner
    AND expires_at > :now  -- if now

-- name: approval_last_used_at
SELECT max(used_at) FROM approval_details WHERE used_digest = :digest AND used_at > :since

-- name: approvals_changed
SELECT id, revision FROM approval_details WHERE revision > :since

-- name: prune_approvals
DELETE FROM approvals WHERE digest IS NULL AND requested_at < :before AND id NOT IN (SELECT id FROM grants)
RETURNING id

-- name: delete_approval_details
DELETE FROM approval_details WHERE id IN :ids

-- name: insert_grant
INSERT INTO grants (id, scope, granted_by, granted_at, expires_at) VALUES (:id, :scope, :granted_by, :granted_at, :expires_at)

-- name: select_live_grants
SELECT * FROM grants WHERE expires_at > :now
    AND scope = :scope  -- if scope
ORDER BY expires_at DESC

-- name: end_grant
UPDATE grants SET expires_at = :now WHERE id = :id

-- name: prune_grants
DELETE FROM grants WHERE expires_at < :before

-- name: set_approval_steps
UPDATE approval_details SET steps = :steps WHERE id = :id
