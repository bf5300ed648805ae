"""What an event is: its types, its redaction, and the filters that choose it."""
