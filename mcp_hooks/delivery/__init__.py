"""The way from an event to its POST: `journal`, `registry`, `worker`, `sender`, and back through `settlement`."""
