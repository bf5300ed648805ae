-- name: get_login_parts
SELECT server, part, sealed FROM logins
WHERE (expires_at IS NULL OR expires_at > :now)
    AND server = :server  -- if server
    AND part = :part  -- if part

-- name: add_login_part
INSERT INTO logins (server, part, sealed, expires_at) VALUES (:server, :part, :sealed, :expires_at)
ON CONFLICT (server, part) DO UPDATE SET sealed = excluded.sealed, expires_at = excluded.expires_at
WHERE logins.expires_at <= :now

-- name: replace_login_part
-- PostgreSQL tests the condition again after it has waited for the row's lock, so only one of two writers wins.
UPDATE logins SET sealed = :sealed, expires_at = :expires_at
WHERE server = :server AND part = :part AND sealed = :previous

-- name: put_login_part
INSERT INTO logins (server, part, sealed, expires_at) VALUES (:server, :part, :sealed, :expires_at)
ON CONFLICT (server, part) DO UPDATE SET sealed = excluded.sealed, expires_at = excluded.expires_at

-- name: delete_login_parts
DELETE FROM logins
WHERE server = :server
    AND part = :part  -- if part
    AND sealed = :previous  -- if previous

-- name: delete_expired_login_parts
DELETE FROM logins
WHERE (server, part) IN (
    SELECT server, part FROM logins WHERE expires_at <= :now
    FOR UPDATE SKIP LOCKED  -- if postgres
)
