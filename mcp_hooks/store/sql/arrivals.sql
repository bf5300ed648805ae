-- name: insert_arrivals
INSERT INTO arrivals (id, type, time, owner, tool, data, wanted_by, postponed, arrived_at, revision)
SELECT *, :now, :revision FROM json_to_recordset(:rows) AS arrival (
    id TEXT, type TEXT, time DOUBLE PRECISION, owner TEXT, tool TEXT, data TEXT, wanted_by TEXT[], postponed JSON
)
