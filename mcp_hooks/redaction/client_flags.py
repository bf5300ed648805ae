"""Finds passwords after the flags of common clients. A flag such as `-p` means a password only to some programs."""

import re
from collections.abc import Iterator
from functools import cache

from mcp_hooks.redaction.value_kinds import is_reference

_USER = r"""[ =]?["']?[^\s:"']{0,128}+:(?!\d+\s)"""
_SAMBA = r"""(?:-U|--user)[ =]?["']?[^\s%]{1,128}+%"""
# For each program: what may follow its name, and what comes just before the password.
_FLAGS = {
    "curl": ("", rf"(?:-[A-Za-z]{{0,6}}u|-U|--user|--proxy-user){_USER}"),
    "mysql": (r"\w{0,8}+", "-p"),
    "mariadb": (r"[\w-]{0,8}+", "-p"),
    "mongo": (r"\w{0,8}+", "-p[ =]?"),
    "redis-cli": ("", "-a[ ]"),
    "valkey-cli": ("", "-a[ ]"),
    "sqlcmd": ("", "-P[ ]?"),
    "cqlsh": ("", "-p[ ]"),
    "cypher-shell": ("", "-p[ ]"),
    "rabbitmqadmin": ("", "-p[ ]"),
    "mosquitto_": ("[ps]ub", "-P[ ]"),
    "ldap": ("(?:search|add|modify|delete|whoami|passwd)", "-w[ ]?"),
    "ipmitool": ("", "-P[ ]"),
    "smbclient": ("", _SAMBA),
    "lftp": ("", r"-u[ ][^\s,]{1,128}+,"),
    "ssh": ("(?:pass(?=[ ]-p)|-keygen)", "(?:(?<=sshpass[ ])-p[ ]?|-[NP][ ])"),
    "zip": ("", "-P[ ]"),
    "7z": ("a?", "-p"),
    "openssl": ("", "(?:-k[ ]|-pass(?:in|out|word)?[ ]pass:)"),
    "keytool": ("", "-(?:src|dest)?(?:store|key)pass[ ]"),
    "htpasswd": ("", r"-[A-Za-z]{0,4}b[A-Za-z]{0,4}[ ]\S{1,128}+[ ](?:\S{1,128}+[ ](?=[^\s;|&>]))?"),
    " login": ("", "-p[ =]"),  # docker, podman, helm, az, oc, cf and others
}
CLIENTS = tuple(_FLAGS)

_GAP = r"(?:[ \t]|\\\r?\n){1,40}+"
_COMMAND_LINE = re.compile(r"""(?:[^\n;|&"'\\]|\\.|"[^"\n]{0,512}+"|'[^'\n]{0,512}+'|["'])*+""", re.DOTALL)
_VALUE = r"""(?:"([^"\n]{1,512}+)"|'([^'\n]{1,512}+)'|["']?(?!-)([^\s"';|&]++))"""


@cache
def _patterns_of(program: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """The program's name, and its flag with the password. Compiling them all at import would delay every start."""
    suffix, flag = _FLAGS[program]
    return re.compile(rf"{re.escape(program)}{suffix}(?={_GAP})"), re.compile(rf"(?<=\s){flag}{_VALUE}")


def find_password_flags(text: str) -> Iterator[tuple[int, int]]:
    if "-" not in text:
        return
    for program in CLIENTS:
        if program not in text:
            continue
        command, flag = _patterns_of(program)
        position = 0
        while named := command.search(text, position):
            line = _COMMAND_LINE.match(text, named.end())
            position = line.end() if line else named.end()
            for password in flag.finditer(text, named.end(), position):
                group = password.lastindex or 0
                if not is_reference(password[group]):
                    yield password.span(group)
