"""The requests for approval, the grants, and the buttons that decide them."""

from functools import partial
from typing import Any

from starlette.requests import Request

from mcp_hooks._util import times
from mcp_hooks._util.errors import HooksError, StoreError
from mcp_hooks._util.json import to_json
from mcp_hooks.console.handlers import PAGE_SIZE, Action, Done, Fields, Page, View
from mcp_hooks.events.search_text import SearchText
from mcp_hooks.events.summary import counted
from mcp_hooks.operations.bundle import Operations

Approval = dict[str, Any]

_LINGER_SECONDS = 20
"""How long a decided request is on a newly loaded page. A page that shows a request keeps it until it is reloaded."""
_EARLIER_CALLS_IN_LIST, _EARLIER_CALLS_ON_PAGE = 3, 8
_MOST_KEPT_CURRENT = 100

_TICKED = "ticked:"
"""Starts the name of each checkbox in the list. The request's id follows."""
_MAX_NAME_IN_NOTICE = 100
_MOST_PAGES_SEARCHED = 40
_BY_GRANT = "allowed by a grant"
_OUTCOMES = ("ran", _BY_GRANT, "approved", "denied", "expired")
_SEARCHED = ("id", "tool", "arguments", "rule", "project", "cwd", "caller", "agent_id")


async def approvals(operations: Operations, request: Request) -> View:
    query = request.query_params
    cursor, search, outcome = query.get("cursor"), query.get("q", "").strip(), query.get("outcome")
    # A request that is decided between these two reads is in both, and not in neither.
    pending = sorted(await operations.approvals.pending(), key=_position)
    history, next_cursor = await _history(operations, cursor, search, outcome)
    values = {"history": history, "cursor": next_cursor, "search": search, "outcome": outcome, "outcomes": _OUTCOMES}
    if cursor or search or outcome:
        return "approvals.html", values
    on_screen = request.headers.get("shown-items", "").split()[-_MOST_KEPT_CURRENT:]
    shown = {each["id"]: each for each in (*pending[:PAGE_SIZE], *filter(_was_just_decided, history))}
    for approval_id in on_screen:
        if approval_id not in shown and (view := await if_on_record(operations, approval_id)):
            shown[view["id"]] = view
    grants = await operations.approvals.grants()
    cards = sorted(shown.values(), key=_position)
    return "approvals.html", values | {
        "cards": [await _card(operations, each, _EARLIER_CALLS_IN_LIST, pending, grants) for each in cards],
        "on_screen": on_screen,
        "unshown_count": len(pending[PAGE_SIZE:]),
        "grants": grants,
    }


async def approval(operations: Operations, request: Request) -> View:
    view, grants = await operations.approvals.get(request.path_params["id"]), await operations.approvals.grants()
    card = await _card(operations, view, _EARLIER_CALLS_ON_PAGE, await operations.approvals.pending(), grants)
    return "approval.html", {"approval": card, "grants": card["grants"]}


async def _history(
    operations: Operations, cursor: str | None, search: str, outcome: str | None
) -> tuple[list[Approval], str | None]:
    """A page of the settled requests that fit, each with its `label`. A long search stops early, with a cursor."""
    found: list[Approval] = []
    text = SearchText(search)
    for _ in range(_MOST_PAGES_SEARCHED):
        page, cursor = await operations.approvals.history(PAGE_SIZE, cursor)
        outcomes = await operations.calls.outcomes([each["call_id"] for each in page if each["call_id"]])
        for each in page:
            each["label"] = _label(each, outcomes.get(each["call_id"]))
            fits = not outcome or outcome == each["label"] or (outcome == _BY_GRANT and each["is_covered"])
            if fits and (not search or text.is_in(_searched_text(each))):
                found.append(each)
        if cursor is None or len(found) >= PAGE_SIZE:
            break
    return found, cursor


def _searched_text(view: Approval) -> str:
    return to_json([view[name] for name in _SEARCHED] + [(step["by"], step["reason"]) for step in view["steps"]])


def _label(view: Approval, call_outcome: str | None) -> str:
    if view["status"] == "used":
        return "stopped later" if call_outcome == "not_run" else "ran"
    return "closed" if view["is_prompt"] and view["status"] == "expired" else str(view["status"])


async def if_on_record(operations: Operations, approval_id: str) -> Approval | None:
    try:
        return await operations.approvals.get(approval_id)
    except StoreError:
        raise
    except HooksError:
        return None


def _position(view: Approval) -> tuple[str, str]:
    """The oldest request comes first, so a new one never pushes another down."""
    return view["requested_at"], view["id"]


def _was_just_decided(view: Approval) -> bool:
    if any(step["action"] == "covered" for step in view["steps"]):
        return False  # A grant's calls ask nobody, and would flood the list.
    return times.now() - times.parse_time(view["steps"][-1]["at"]) < _LINGER_SECONDS


async def _card(
    operations: Operations, view: Approval, limit: int, pending: list[Approval], grants: list[Approval]
) -> Approval:
    """Add the request's own call, the calls just before it, and the requests and grants of the same grant scope."""
    call, earlier = None, []
    if view["call_id"]:
        try:
            call = await operations.calls.get(view["call_id"])
            earlier = await operations.calls.before(view["call_id"], limit)
        except StoreError:
            raise
        except HooksError:
            pass  # The call is not in the log yet, or is past its retention. The request can be decided without it.
    scope = view["grant_scope"]
    return view | {
        "call": call,
        "earlier": earlier[::-1],
        "label": _label(view, call["outcome"] if call else None),
        "alike": [each for each in pending if scope and each["grant_scope"] == scope and each["id"] != view["id"]],
        "grants": [grant for grant in grants if grant["grant_scope"] == scope],
    }


async def decide_by_form(operations: Operations, fields: Fields, who: str, *, is_admin: bool) -> Done:
    """A card's buttons share one form, so that each of them sends the typed reason."""
    button = fields.get("button")
    if button not in ("approve", "grant", "deny"):
        raise HooksError("No button was pressed, so nothing was decided.")
    chosen = {**fields, "grant_seconds": fields.get("grant_seconds", "") if button == "grant" else None}
    return await decide(operations, chosen, who, approve=button != "deny", is_admin=is_admin)


async def decide(operations: Operations, fields: Fields, who: str, *, approve: bool, is_admin: bool) -> Done:
    grant_seconds = _grant_seconds(fields) if approve else None
    view = await operations.approvals.decide(
        fields["id"],
        approve=approve,
        by=who,
        reason=str(fields.get("reason") or ""),
        grant_seconds=grant_seconds,
        expected_status=str(fields["expected_status"]) if fields.get("expected_status") else None,
        may_decide_own=is_admin,
    )
    tool = view["tool"][:_MAX_NAME_IN_NOTICE]
    if grant_seconds:
        sentence = f"Approved. {tool} may run in this conversation until the grant ends."
    elif approve:
        sentence = f"Approved. {tool} may run once."
    else:
        verb = "Withdrawn" if fields.get("expected_status") == "approved" else "Denied"
        if (await operations.approvals.ways_past(view["grant_scope"]))[0]:
            return Done(("warn", f"{verb}, but a grant still lets the agent repeat this call. Revoke it too."), view)
        sentence = f"{verb}. {tool} will not run unless it is approved anew."
    return Done(("good", sentence), view)


def _grant_seconds(fields: Fields) -> int | None:
    given = fields.get("grant_seconds")
    if given is None:
        return None
    digits = str(given)
    if not (digits.isdecimal() and len(digits) < 10 and int(digits) > 0):
        raise HooksError("`grant_seconds` must be a whole number of seconds, above 0.")
    return int(digits)


async def approve_several(operations: Operations, fields: Fields, who: str, *, is_admin: bool) -> Done:
    """Approve the requests that are named, and no other. One that is refused does not stop the rest."""
    approved, refused = [], {}
    for approval_id in _chosen_ids(fields):
        try:
            view = await operations.approvals.decide(
                approval_id,
                approve=True,
                by=who,
                reason=str(fields.get(f"reason:{approval_id}") or ""),
                expected_status="pending",
                may_decide_own=is_admin,
            )
        except HooksError as error:
            refused[approval_id] = str(error)
        else:
            approved.append(view["id"])
    sentence = f"Approved {counted(len(approved), 'request')}."
    if refused:
        # A notice travels in a cookie, which has no room for every refusal.
        sentence += f" {counted(len(refused), 'was', 'were')} refused: " + " ".join(list(refused.values())[:3])
    return Done(("bad" if refused else "good", sentence), {"approved": approved, "refused": refused})


def _chosen_ids(fields: Fields) -> list[str]:
    ticked = [name.removeprefix(_TICKED) for name in fields if name.startswith(_TICKED)]
    ids = fields.get("ids", ticked)
    if not (isinstance(ids, list) and all(isinstance(each, str) for each in ids)):
        raise HooksError("`ids` must be a JSON list of the requests' ids.")
    if not ids:
        raise HooksError("No request was chosen, so nothing was approved.")
    return list(dict.fromkeys(ids))


async def revoke(operations: Operations, fields: Fields, who: str) -> Done:
    view = await operations.approvals.revoke(fields["id"], by=who)
    tool, (grants, approved) = (
        view["tool"][:_MAX_NAME_IN_NOTICE],
        await operations.approvals.ways_past(view["grant_scope"]),
    )
    if grants:
        return Done(("warn", f"Revoked, but {tool} still runs under another grant."), view)
    if approved:
        return Done(
            ("warn", f"Revoked, but {counted(approved, 'approved call')} of {tool} can still run, unless withdrawn."),
            view,
        )
    return Done(("good", f"Revoked. {tool} needs approval again."), view)


def _actions(*, is_admin: bool) -> dict[str, Action]:
    return {
        "/approvals/approve": partial(approve_several, is_admin=is_admin),
        "/approvals/{id}/decide": partial(decide_by_form, is_admin=is_admin),
        "/approvals/{id}/approve": partial(decide, approve=True, is_admin=is_admin),
        "/approvals/{id}/deny": partial(decide, approve=False, is_admin=is_admin),
        "/approvals/grants/{id}/revoke": revoke,
    }


PAGES: dict[str, Page] = {
    "/approvals": approvals,
    "/approvals/{id}": approval,
}
ACTIONS = _actions(is_admin=True)
APPROVER_ACTIONS = _actions(is_admin=False)
"""All that an approver token can do. `PAGES` is all that it can see."""
