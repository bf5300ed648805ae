-- name: insert_ticket
INSERT INTO tickets (digest, call_id, started_at, expires_at, admission)
VALUES (:digest, :call_id, :started_at, :expires_at, :admission)

-- name: redeem_ticket
DELETE FROM tickets
WHERE call_id IN (SELECT call_id FROM tickets WHERE digest IN :digests AND expires_at > :now)
RETURNING call_id, started_at, admission

-- name: delete_old_tickets
DELETE FROM tickets WHERE expires_at <= :now

-- name: insert_spent_key
INSERT INTO tickets (digest, call_id, started_at, expires_at, admission) VALUES (:digest, :digest, :now, :expires_at, '{}')
ON CONFLICT (digest) DO NOTHING

-- name: select_spent_key
SELECT digest FROM tickets WHERE digest = :digest

-- name: hold_key
INSERT INTO tickets AS held (digest, call_id, started_at, expires_at, admission)
VALUES (:digest, :holder, :now, :expires_at, '{}')
ON CONFLICT (digest) DO UPDATE SET call_id = excluded.call_id, expires_at = excluded.expires_at
WHERE held.call_id = excluded.call_id OR held.expires_at <= :now
