-- name: insert_search_block
INSERT INTO search_blocks (first_seq, last_seq, first_call_seq)
SELECT :first_seq, :last_seq, COALESCE(MIN(seq + 0), :first_seq)
FROM calls WHERE end_seq >= :first_seq AND end_seq <= :last_seq AND seq + 0 < :first_seq

-- name: insert_search_grams
INSERT INTO search_grams (rowid, grams)
VALUES (:first_seq, :grams)  -- if sqlite
VALUES (:first_seq, string_to_array(:grams, ' '))  -- if postgres

-- name: blocks_with_grams
-- MATERIALIZED keeps PostgreSQL from testing the grams of each block in turn instead of asking the index.
WITH found AS MATERIALIZED (
    SELECT rowid AS block FROM search_grams
    WHERE search_grams MATCH :grams  -- if sqlite
    WHERE grams @> string_to_array(:grams, ' ')  -- if postgres
)
SELECT first_seq, last_seq, first_call_seq FROM found JOIN search_blocks ON first_seq = block

-- name: first_call_ending_after
SELECT MIN(seq + 0) FROM calls WHERE end_seq > :after

-- name: emptied_search_blocks
SELECT first_seq FROM search_blocks
WHERE first_seq <= (SELECT pruned FROM state)
    AND NOT EXISTS (SELECT 1 FROM events WHERE seq >= first_seq AND seq <= last_seq)
LIMIT :limit

-- name: delete_search_blocks
DELETE FROM search_blocks WHERE first_seq IN :blocks

-- name: delete_search_grams
DELETE FROM search_grams WHERE rowid IN :blocks
