-- name: get_index_positions
SELECT calls, search, (SELECT head FROM state) AS head FROM index_positions

-- name: move_index_positions
UPDATE index_positions SET calls = :calls, search = :search WHERE calls = :old_calls AND search = :old_search

-- name: save_call
INSERT INTO calls (seq, end_seq, id, conversation_id, started_at, caller, tool, decision, outcome, approval_id)
VALUES (:seq, :end_seq, :id, :conversation_id, :started_at, :caller, :tool, :decision, :outcome, :approval_id)
ON CONFLICT (seq) DO UPDATE
SET end_seq = excluded.end_seq, decision = excluded.decision, outcome = excluded.outcome,
    approval_id = excluded.approval_id

-- name: add_to_call_hour
INSERT INTO call_hours (hour, tool, calls, failures, denials, waiting)
VALUES (:hour, :tool, :calls, :failures, :denials, :waiting)
ON CONFLICT (hour, tool) DO UPDATE
SET calls = call_hours.calls + excluded.calls, failures = call_hours.failures + excluded.failures,
    denials = call_hours.denials + excluded.denials, waiting = call_hours.waiting + excluded.waiting

-- name: call_hours_since
SELECT * FROM call_hours WHERE hour >= :hour

-- name: calls_with_ids
SELECT * FROM calls WHERE id IN :ids ORDER BY seq

-- name: calls_from_id
SELECT * FROM calls WHERE id >= :prefix ORDER BY id LIMIT 2

-- name: calls_waiting_for
SELECT * FROM calls WHERE decision = 'waiting' AND approval_id IN :approval_ids

-- name: call_totals_between
SELECT tool, COUNT(*) AS calls, COUNT(*) FILTER (WHERE outcome = 'error') AS failures,
    COUNT(*) FILTER (WHERE decision = 'denied') AS denials, COUNT(*) FILTER (WHERE decision = 'waiting') AS waiting
FROM calls WHERE seq > :after AND seq <= :upto AND started_at >= :since AND started_at < :end
GROUP BY tool

-- name: unfinished_calls
SELECT * FROM calls WHERE end_seq IS NULL ORDER BY seq DESC LIMIT :limit

-- name: next_conversation_id
SELECT MIN(conversation_id) FROM calls
WHERE conversation_id >= :start  -- if start
WHERE conversation_id > :after  -- if after

-- name: select_calls
-- A condition with || '' cannot use an index, which leaves the engine only the index that `calls.select` chose.
SELECT * FROM calls
WHERE seq > :after AND seq <= :upto
    AND conversation_id = :conversation  -- if conversation
    AND outcome = 'error'  -- if failed
    AND outcome || '' = 'error'  -- if also_failed
    AND tool = :tool  -- if tool
    AND tool || '' IN :also_tool  -- if also_tool
    AND decision = :decision  -- if decision
    AND decision || '' = :also_decision  -- if also_decision
    AND caller = :caller  -- if caller
    AND caller || '' = :also_caller  -- if also_caller
    AND conversation_id IN (  -- if of_few
    AND conversation_id || '' IN (  -- if of_many
        SELECT id FROM conversations WHERE conversations.calls > 0  -- if grouped
            AND project IN :projects  -- if projects
            AND :agent IN (client, conversations.caller)  -- if agent
    )  -- if grouped
    AND started_at >= :since  -- if since
    AND started_at <= :until  -- if until
ORDER BY seq
    DESC  -- if newest_first
LIMIT :limit

-- name: approval_events_after
SELECT * FROM events WHERE type IN :types AND seq > :after ORDER BY seq LIMIT :limit

-- name: prune_calls
DELETE FROM calls WHERE seq <= :upto

-- name: prune_call_hours
DELETE FROM call_hours WHERE hour < :hour
