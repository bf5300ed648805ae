"""The errors for rejected requests, and rate-limited reports of them to the operator."""

import asyncio
from collections.abc import Callable

from mcp_hooks._util.logs import log
from mcp_hooks.events.models import AuthFailed, AuthFailureReason

QUIET_SECONDS = 60
_LONGEST_DETAIL = 300

_SENTENCES: dict[AuthFailureReason, str] = {
    "unknown_token": "The token is missing or wrong.",
    "algorithm": "The token is not signed with a public-key algorithm.",
    "signature": "The token is not signed by a key of the identity provider.",
    "issuer": "The token is from another issuer.",
    "audience": "The token is meant for another audience.",
    "expired": "The token has expired.",
    "not_yet_valid": "The token is not valid yet.",
    "claims": "The token lacks a claim that is needed, or has one that cannot be used.",
    "provider_unavailable": "The token cannot be checked, because the identity provider's keys cannot be fetched.",
}


class Rejected(Exception):
    """A request that is not let in. The message is for whoever sent the request."""

    status = 401


class NoToken(Rejected):
    """The request has no token. Every OAuth login begins like that, so the operator is not told."""

    def __init__(self) -> None:
        super().__init__(_SENTENCES["unknown_token"])


class OnlyForApprovals(Rejected):
    """An approver's token was sent to something other than the approvals."""

    status = 403

    def __init__(self) -> None:
        super().__init__("An approver token can only see and decide requests, at /console/approvals.")


class BadToken(Rejected):
    """A token that is not accepted. `detail` is for the operator only, and never holds the token."""

    def __init__(self, reason: AuthFailureReason, detail: str | None = None) -> None:
        super().__init__(_SENTENCES[reason])
        self.reason = reason
        self.detail = detail and detail[:_LONGEST_DETAIL]
        if reason == "provider_unavailable":
            self.status = 503  # On 401 a client would throw away a login that may be good.


class FailureReports:
    """Emits `auth_failed` and logs a warning: at once for the first failure of a reason, and then once a minute.

    The limit is per reason and not per address, because an attacker can have any number of addresses.
    """

    def __init__(self, record: Callable[[AuthFailed], object], quiet_seconds: float = QUIET_SECONDS) -> None:
        self._record = record
        self._quiet_seconds = quiet_seconds
        self._quiet: dict[str, asyncio.TimerHandle] = {}
        self._unreported: dict[str, AuthFailed] = {}

    def note(self, failure: BadToken, address: str | None) -> None:
        reason, earlier = failure.reason, self._unreported.get(failure.reason)
        count = earlier.count + 1 if earlier else 1
        self._unreported[reason] = AuthFailed(reason=reason, detail=failure.detail, address=address, count=count)
        if reason not in self._quiet:
            self._report_and_keep_quiet(reason)

    def close(self) -> None:
        """Report the failures that are counted but not yet reported."""
        for timer in self._quiet.values():
            timer.cancel()
        for event in self._unreported.values():
            self._report(event)
        self._quiet.clear()
        self._unreported.clear()

    def _report_and_keep_quiet(self, reason: str) -> None:
        self._quiet.pop(reason, None)
        if event := self._unreported.pop(reason, None):
            loop = asyncio.get_running_loop()
            self._quiet[reason] = loop.call_later(self._quiet_seconds, self._report_and_keep_quiet, reason)
            self._report(event)

    def _report(self, event: AuthFailed) -> None:
        sender = event.address or "an unknown address"
        if event.count == 1:
            what = f"A request from {sender} was refused."
        else:
            what = f"{event.count} more requests were refused, the last from {sender}."
        sentences = filter(None, [what, _SENTENCES[event.reason], event.detail])
        log.warning("%s", " ".join(sentences), extra={"action": "auth_failed"})
        self._record(event)
