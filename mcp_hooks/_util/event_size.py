"""The size of an event that receivers can rely on. Redaction and trimming both work to these limits."""

MAX_BODY_BYTES = 256 * 1024
MAX_DEPTH = 63
"""How deeply `data` may nest. The envelope adds one level, for 64 in all."""
CUT = "…"
"""The marker that replaces truncated content."""
