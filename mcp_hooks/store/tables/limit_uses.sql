-- name: insert_limit_use
INSERT INTO limit_uses (counter, expires_at) VALUES (:key, :expires_at)

-- name: delete_old_limit_uses
DELETE FROM limit_uses WHERE expires_at <= :now  -- if sqlite
-- Skip rows that another process is deleting, so that no call waits for their locks.
DELETE FROM limit_uses  -- if postgres
WHERE ctid = ANY(ARRAY(SELECT ctid FROM limit_uses WHERE expires_at <= :now FOR UPDATE SKIP LOCKED))  -- if postgres

-- name: nth_newest_limit_use
SELECT expires_at FROM limit_uses WHERE counter = :key AND expires_at > :now
ORDER BY expires_at DESC LIMIT 1 OFFSET :skipped
