-- name: next_approval_revision
UPDATE approval_clock SET revision = revision + 1 RETURNING revision

-- name: insert_approval
INSERT INTO approvals (
    id, digest, status, owner, project, agent_id, tool, server, arguments, session, subscribers, requested_at,
    ttl_seconds, expires_at, context, steps, revision, waiter, waiting_until, ran_before_at, grant_scope,
    settled_at
) VALUES (
    :id, :digest, :status, :owner, :project, :agent_id, :tool, :server, :arguments, :session, :subscribers,
    :requested_at, :ttl_seconds, :expires_at, :context, :steps, :revision, :waiter, :waiting_until, :ran_before_at,
    :grant_scope, :settled_at
)

-- name: update_approval
UPDATE approvals
SET digest = :digest, status = :status, expires_at = :expires_at, decided_by = :decided_by, reason = :reason,
    context = :context, steps = :steps, revision = :revision, waiter = :waiter, waiting_until = :waiting_until,
    used_digest = :used_digest, used_at = :used_at, grant_id = :grant_id, settled_at = :settled_at,
    agent_id = :agent_id, grant_scope = :grant_scope
WHERE id = :id AND digest IS NOT NULL
    AND status = 'approved'  -- if only_if_approved
RETURNING id

-- name: end_approval_wait
UPDATE approvals SET waiting_until = NULL WHERE id = :id AND waiter = :waiter

-- name: select_approvals
SELECT * FROM approvals WHERE 1 = 1
    AND id = :id  -- if id
    AND digest = :digest  -- if digest
    AND substr(id, 1, length(:prefix)) = :prefix  -- if prefix
    AND digest IS NOT NULL AND expires_at <= :lapsed_by  -- if lapsed_by
    AND digest IS NOT NULL AND expires_at > :pending_at AND status = 'pending'  -- if pending_at
    AND digest IS NOT NULL AND owner = :open_of  -- if open_of
    AND digest IS NOT NULL AND grant_scope = :open_in_scope  -- if open_in_scope
    AND (status <> 'pending' OR expires_at <= :settled_by)  -- if settled_by
    AND (settled_at, id) < (:before_time, :before_id)  -- if before_id
ORDER BY requested_at DESC, id DESC LIMIT :limit  -- if by_request
ORDER BY settled_at DESC, id DESC LIMIT :limit  -- if settled_by

-- name: count_pending_approvals
SELECT count(*) FROM approvals WHERE status = 'pending'
    AND owner = :owner  -- if owner
    AND expires_at > :now  -- if now

-- name: approval_last_used_at
SELECT max(used_at) FROM approvals WHERE used_digest = :digest AND used_at > :since

-- name: approvals_changed
SELECT id, revision FROM approvals WHERE revision > :since

-- name: prune_approvals
DELETE FROM approvals WHERE digest IS NULL AND requested_at < :before AND id NOT IN (SELECT id FROM grants)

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
UPDATE approvals SET steps = :steps WHERE id = :id
