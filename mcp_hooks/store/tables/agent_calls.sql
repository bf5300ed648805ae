-- name: save_agent_call
INSERT INTO agent_calls (id, fingerprint, use_key, state, started_at, changed_at, hooks, admission, answer)
VALUES (:id, :fingerprint, :use_key, :state, :started_at, :changed_at, :hooks, :admission, :answer)
ON CONFLICT (id) DO UPDATE
SET use_key = excluded.use_key, state = excluded.state, changed_at = excluded.changed_at, hooks = excluded.hooks,
    admission = excluded.admission, answer = excluded.answer

-- name: select_agent_calls
SELECT * FROM agent_calls
WHERE id = :id  -- if id
WHERE use_key = :use_key  -- if use_key
WHERE fingerprint = :fingerprint  -- if fingerprint
ORDER BY started_at DESC LIMIT 100

-- name: any_agent_call_since
SELECT 1 FROM agent_calls WHERE started_at > :since LIMIT 1

-- name: prune_agent_calls
DELETE FROM agent_calls WHERE started_at < :before

-- name: insert_agent_handoff
INSERT INTO agent_claims (digest, call_id, expires_at, content) VALUES (:digest, :call_id, :expires_at, :content)

-- name: select_agent_handoffs
SELECT call_id, content FROM agent_claims WHERE digest IN :digests AND expires_at > :now ORDER BY expires_at DESC

-- name: delete_agent_handoffs
DELETE FROM agent_claims WHERE call_id = :call_id

-- name: delete_old_agent_handoffs
DELETE FROM agent_claims WHERE expires_at <= :now

