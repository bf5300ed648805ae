-- name: insert_arrivals
INSERT INTO arrivals (id, type, time, owner, project, tool, data, wanted_by, postponed, arrived_at, matched_revision)
SELECT *, :now, :revision FROM json_to_recordset(:rows) AS arrival (
    id TEXT, type TEXT, time DOUBLE PRECISION, owner TEXT, project TEXT, tool TEXT, data TEXT, wanted_by TEXT[],
    postponed JSON
)
WHERE (SELECT require_format(:format))
