"""How an attempt went."""

from dataclasses import dataclass

MAX_RETRY_AFTER = 3600


@dataclass(slots=True)
class AttemptResult:
    """The result of a POST, or the verdict on one delivery of those that it carried."""

    started_at: float
    seconds: float = 0
    error: str | None = None
    """None on success. An error begins with a stable keyword, and never quotes the reply."""
    http_status: int | None = None
    retry_after: float = 0
    reply: bytes = b""
    is_final: bool = False
    """Whether the receiver has said that trying this delivery again cannot help."""

    @property
    def kind(self) -> str:
        """`ack`, or the first word of the error."""
        return self.error.split()[0].rstrip(":") if self.error else "ack"
