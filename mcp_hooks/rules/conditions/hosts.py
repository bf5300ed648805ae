"""The condition `{"host": GLOB}`."""

import ipaddress
import re
import socket
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import idna

from mcp_hooks._util.globs import Glob, is_glob
from mcp_hooks.rules.conditions.verdicts import Verdict

_LONGEST_START = 8192
"""Only this much of a text is read, since a URL's host comes near its start."""
_WRAPPING = "".join(map(chr, range(33))) + "\"'`<>\u00a0\ufeff"
_DROPPED_BY_BROWSERS = re.compile(r"[\t\r\n]")
_SCHEME = re.compile(r"(?:https?|wss?|ftp):[/\\]*|(?:[a-z][a-z0-9+.-]*:)+[/\\]{2}|[/\\]{2,}(?=\S)", re.IGNORECASE)
_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_NUMERIC = re.compile(r"(0x[0-9a-f]*|\d+)(\.(0x[0-9a-f]*|\d+)){0,3}")


@dataclass(frozen=True, slots=True)
class HostReading:
    """A value, read as a host."""

    hosts: frozenset[str] = frozenset()
    """Each host that some URL parser finds in it, in one standard spelling."""
    is_unjudgeable: bool = False
    """Whether it may also mean a host that is not listed."""


_NO_URL = HostReading()
_UNJUDGEABLE = HostReading(is_unjudgeable=True)


def read_host(value: Any, *, is_named: bool) -> HostReading:
    """Reads a URL with or without a scheme, or `user@host:path`. Unless `is_named`, other text has no host."""
    if not isinstance(value, str):
        return _UNJUDGEABLE
    text, is_cut = value[:_LONGEST_START].strip(_WRAPPING), len(value) > _LONGEST_START
    joined = _DROPPED_BY_BROWSERS.sub("", text)
    scheme = _SCHEME.match(joined)
    rest = joined[scheme.end() :] if scheme else text
    is_surely_url = is_named or bool(scheme and ":" in scheme[0] and not scheme[0].lower().startswith("file:"))
    if is_cut and (is_surely_url or len(joined) < len("https:")) and not re.search(r"[/?#]", rest):
        return _UNJUDGEABLE
    written = _written_hosts(rest, has_scheme=scheme is not None)
    if not is_surely_url:
        if re.search(r"\s", re.split(r"[/?#]", rest, maxsplit=1)[0]):
            return _NO_URL
        is_bare_word = rest in written
        written = {host for host in written if not is_bare_word or "." in host or ":" in host or host == "localhost"}
    readings = [_standard_spellings(host) for host in written]
    hosts = frozenset(host for spellings in readings for host in spellings)
    # Without a scheme, a word under `arguments.*` may be anything. With one, what no parser takes for a host is prose.
    is_unjudgeable = not all(readings) if is_named else is_surely_url and not hosts and " " not in rest and rest != ""
    return HostReading(hosts, is_unjudgeable)


def _written_hosts(rest: str, *, has_scheme: bool) -> set[str]:
    """Parsers differ on where the host ends, and on which `@` ends the user's name."""
    authorities = {re.split(ends, rest, maxsplit=1)[0] for ends in (r"[/?#]", r"[/?#\\]", r"[/?#\\;\s\0]")}
    before_path = rest.partition("/")[0]
    if "@" in before_path and not re.search(r"[?#].*=", before_path):
        authorities.add(before_path)  # For ssh and git, `?` and `#` may be part of the user's name.
    if not has_scheme:
        authorities |= {authority.partition(":")[0] for authority in authorities if re.match(r"[^:\[]*@", authority)}
    hosts = set()
    for authority in authorities:
        for host in authority.split("@")[1:] or [authority]:
            if host.startswith("["):
                hosts.add(host[1:].partition("]")[0])
            else:
                hosts.add(host if _address(host) else host.partition(":")[0])
    return hosts


def _standard_spellings(host: str) -> set[str]:
    """Empty if it is no host. Two for a name such as `faß.example`, on which the two IDNA standards differ."""
    if len(host) > _LONGEST_START // 2:
        return set()
    if address := _address(host):
        return {address}
    host = unquote(host)
    names = {host} if host.isascii() else set()
    if not names:
        with suppress(UnicodeError):
            names.add(host.encode("idna").decode())
        with suppress(UnicodeError):
            names.add(".".join(map(_ascii_label, idna.uts46_remap(host, std3_rules=False).split("."))))
    names = {name.lower().rstrip(".") for name in names}
    return {_address(name) or name for name in names if _NAME.fullmatch(name)}


def _ascii_label(label: str) -> str:
    if len(label) > 63:
        raise UnicodeError("The label is too long.")
    return label if label.isascii() else "xn--" + label.encode("punycode").decode()


def _address(host: str) -> str | None:
    """The usual spelling of an IP address, which may be written as `0x7f.1`, `2130706433` or `::ffff:7f00:1`."""
    with suppress(OSError, ValueError):
        if host.count(":") > 1:
            address = ipaddress.IPv6Address(host.partition("%")[0])
            return str(address.ipv4_mapped or address)
        if _NUMERIC.fullmatch(host):
            return socket.inet_ntoa(socket.inet_aton(re.sub(r"0x(?=\.|$)", "0", host)))
    return None


class HostGlob:
    """A glob for hosts. `*.example.com` matches at any depth, but not `example.com` itself."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        written = pattern.strip().lower().rstrip(".")
        if ":" in written:
            written = written.strip("[]")
        if is_glob(written) or not (spellings := _standard_spellings(written)):
            spellings = {".".join(map(_label_of_glob, written.split(".")))}
        self._globs = [Glob(spelling) for spelling in spellings]
        # `10.*` means addresses. It must not allow `10.evil.example`, a name that anyone can have.
        self._is_for_addresses = re.fullmatch(r"\d+\.[\d.*?\[\]!-]*", written) is not None

    def judge(self, reading: HostReading) -> Verdict:
        matching = 0
        for host in reading.hosts:
            for matches in self._globs:
                if matches(host) and (not self._is_for_addresses or _NUMERIC.fullmatch(host)):
                    matching += 1
                    break
        if reading.is_unjudgeable or 0 < matching < len(reading.hosts):
            return Verdict.DOUBT
        return Verdict.of(matching > 0)


def _label_of_glob(label: str) -> str:
    return label if label.isascii() else max(_standard_spellings(label), key=len, default=label)
