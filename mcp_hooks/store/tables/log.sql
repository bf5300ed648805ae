-- name: advance_log
UPDATE state SET head = head + :count, clock = CASE WHEN clock > :now THEN clock ELSE :now END

-- name: get_head
-- On SQLite this is quicker than RETURNING, which makes a temporary table.
SELECT head, clock, revision FROM state

-- name: insert_event
INSERT INTO events (seq, id, type, time, logged_at, owner, project, tool, data)
VALUES (:seq, :id, :type, :time, :logged_at, :owner, :project, :tool, :data)

-- name: logged_ids
SELECT id FROM events WHERE id IN :ids

-- name: event_by_id
SELECT * FROM events WHERE id >= :low AND id <= :high ORDER BY id LIMIT 2

-- name: seq_at
SELECT COALESCE(
    (SELECT seq FROM events WHERE logged_at >= :moment ORDER BY logged_at, seq LIMIT 1),
    (SELECT head + 1 FROM state)
)

-- name: last_late_seq
-- The + 0 keeps the engines from walking the whole log backwards instead of reading the small index.
SELECT MAX(seq + 0) FROM events WHERE logged_at > time + 5 AND time <= :moment

-- name: select_positions
SELECT seq FROM events
WHERE seq > :after AND seq <= :upto
    AND type = :type  -- if type
    AND tool = :tool  -- if tool
    AND type || '' IN :types  -- if types
    AND time >= :since  -- if since
    AND time <= :until  -- if until
    AND (owner IS NULL OR owner IN :owners)  -- if owners
    AND (project IS NULL OR project = :project)  -- if project
ORDER BY seq
    DESC  -- if newest_first
LIMIT :limit

-- name: events_following
SELECT * FROM events WHERE seq > :after ORDER BY seq LIMIT :limit

-- name: events_within
-- PostgreSQL knows the size of a large text without reading it.
SELECT id, type, time, data, owner, seq, project FROM (
    SELECT *, SUM(octet_length(data)) OVER (ORDER BY seq ROWS UNBOUNDED PRECEDING) - octet_length(data) AS bytes_before
    FROM (SELECT * FROM events WHERE seq > :after ORDER BY seq LIMIT :limit) AS page
) AS sized
WHERE bytes_before < :characters ORDER BY seq

-- name: events_at
SELECT * FROM events WHERE seq IN :seqs

-- name: logged_types
-- Steps from one distinct value to the next through the index, instead of reading every event.
WITH RECURSIVE found (name) AS (
    SELECT MIN(type) FROM events
    UNION ALL SELECT (SELECT MIN(type) FROM events WHERE type > name) FROM found WHERE name IS NOT NULL
)
SELECT name FROM found WHERE name IS NOT NULL

-- name: logged_tools
WITH RECURSIVE found (name) AS (
    SELECT MIN(tool) FROM events WHERE tool IS NOT NULL
    UNION ALL SELECT (SELECT MIN(tool) FROM events WHERE tool > name) FROM found WHERE name IS NOT NULL
)
SELECT name FROM found WHERE name IS NOT NULL

-- name: window_end
SELECT MAX(seq) FROM (SELECT seq FROM events WHERE seq > :after AND seq < :before ORDER BY seq LIMIT :limit) AS part

-- name: prune_events
DELETE FROM events
WHERE seq > :after AND seq <= :upto AND NOT EXISTS (SELECT 1 FROM deliveries WHERE event_seq = events.seq)
    AND NOT EXISTS (SELECT 1 FROM pending_matches WHERE event_seq = events.seq)

-- name: mark_pruned
UPDATE state SET pruned = :upto, pruned_before = :cutoff WHERE pruned < :upto
