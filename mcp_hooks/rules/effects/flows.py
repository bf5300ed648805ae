"""Follows what commands print through pipes, variables and files: to the model, to the network, or into a shell."""

import re
from collections.abc import Iterable, Iterator

from mcp_hooks.rules.effects.changed_files import RSYNC_VALUED, is_remote
from mcp_hooks.shell.steps import Step, sources_of

_GREP = "-e -f -m -A -B -C -g -t -T --regexp --glob --include --exclude --exclude-dir --type --max-count --context"
_SEARCHES = {"grep": _GREP, "egrep": _GREP, "fgrep": _GREP, "rg": _GREP, "ag": _GREP, "ack": _GREP}
_WITH_SCRIPT = {
    **_SEARCHES,
    "sed": "-e -f",
    "awk": "-F -v -f",
    "gawk": "-F -v -f",
    "jq": "--arg -f",
    "yq": "",
    "perl": "-e",
}
"""Their first operand is a pattern or a script, and no file. Each has its options that take a value."""
_PRINTERS = {
    **dict.fromkeys(("cat", "less", "more", "bat", "batcat", "nl", "tac", "rev", "strings", "uniq", "tee", "tr"), ""),
    **dict.fromkeys(("base64", "base32", "xxd", "od", "hexdump", "diff", "sdiff", "paste", "column", "fold"), "-w"),
    **dict.fromkeys(("gzip", "gunzip", "zcat", "envsubst", "dd", "cp", "zip", "7z", "type", "get-content"), ""),
    "head": "-n -c", "tail": "-n -c", "cut": "-d -f -c", "sort": "-k -t -o", "tar": "--exclude -C -X",
    **_WITH_SCRIPT,
}  # fmt: skip
_COPIES = ("cp", "tar", "zip", "7z")
"""They put what they read in a file, and show none of it."""
_ONLY_NAMES = re.compile(
    r"cut .*-f ?1( |$)|g?awk .*-F ?[=:] .*print \$1 ?\}"
    r"|(e?grep|rg) \^([A-Z_]+_)?(PORT|HOST|ENV|DEBUG|LEVEL)=? "  # Such a setting is no secret.
    r"|[jy]q (-\w+ )*(\S+ ?\| ?)?(keys|length|has\()"
    r"|sed .*s(.)(\(.*)?[=:]\\?\)?( ?\*| |\\s\*)?\(?\.[*+]|(e?grep|rg) (.* )?-\w*o\w* (-\w+ )*\^[^. ]*( |$)"
)
_DOWNLOADERS = ("curl", "wget", "fetch", "http", "https", "xh", "aria2c")
_LOOPBACK = re.compile(r"(\w+://)?(localhost|127\.0\.0\.1|\[::1\]|0\.0\.0\.0)([:/]|$)")
_STREAMS_INPUT = ("nc", "ncat", "netcat", "socat", "telnet", "ssh", "mail", "sendmail", "mutt", "pastebinit", "gist")
_CURL_BODY = "-d --data --data-binary --data-raw --data-ascii --data-urlencode --json -F --form"
_PUBLIC_FOLDER = re.compile(r"(^|/)(public|static|www|wwwroot|htdocs|_site|docs|assets)(/|$)")


def origins(steps: Iterable[Step]) -> list[Step]:
    """These commands, and those whose output they pass on."""
    found = list(dict.fromkeys(steps))
    seen = set(found)
    for step in found:
        is_echo = step.program in ("echo", "printf")
        if is_echo or (step.program in _PRINTERS and not _hides_values(step)):
            passed_on = step.arguments if is_echo else (step.input, *step.arguments)
            new = dict.fromkeys(source for text in passed_on for source in sources_of(text) if source not in seen)
            found += new
            seen.update(new)
    return found


def shown(steps: Iterable[Step]) -> list[Step]:
    """The commands whose output reaches whoever ran the line."""
    return origins(step for step in steps if step.is_shown and step.program not in _COPIES)


def printed_by(step: Step) -> list[str]:
    """The files whose contents the command prints."""
    if step.program == "git" and step.arguments[:1] == ["show"]:
        return [step.path(word.partition(":")[2]) for word in step.operands()[1:] if ":" in word]
    if step.program not in _PRINTERS or _hides_values(step):
        return []
    operands = [] if step.program in ("tee", "tr") else step.operands(_PRINTERS[step.program])
    if step.program in _WITH_SCRIPT and not step.has("-e -f --regexp" if step.program != "jq" else "-f"):
        operands = operands[1:]
    if step.program in _SEARCHES:
        globs = [each for each in step.values("--include -g --glob") if not each.startswith("!")]
        operands = [f"{folder}/{glob}" for folder in operands or ["."] for glob in globs] or operands
    if step.program == "cp":
        operands = operands[:-1]
    if step.program == "dd":
        operands = [word.removeprefix("if=") for word in operands if word.startswith("if=")]
    return [*map(step.path, operands), *step.input_files]


def sent_by(step: Step) -> Iterator[str]:
    """The files that the command sends to another machine, or puts where others will get them."""
    program, named, texts = step.program, list[str](), list[str]()
    operands = step.operands()
    if program in _DOWNLOADERS and not any(map(_LOOPBACK.match, step.arguments)):
        bodies = step.values(f"{_CURL_BODY} --post-data") + (operands if program in ("http", "https", "xh") else [])
        named = step.values("-T --upload-file --post-file --body-file")
        named += [file[1] for body in bodies if (file := re.match(r"(?:[\w\[\]-]*=?)[@<]([^;]+)", body))]
        # A value that is picked out of a file is most likely a login for this very request.
        whole = [body for body in bodies if all(each.program in ("cat", "base64") for each in sources_of(body))]
        texts = [step.input, *whole]
    elif program in _STREAMS_INPUT:
        named, texts = step.values("-a -A") if program in ("mail", "mutt") else [], [step.input]
    elif program in ("scp", "rsync", "rclone", "gsutil") or (
        program in ("aws", "gcloud") and {"cp", "sync", "mv"} & set(operands)
    ):
        *sources, target = step.operands(
            f"{RSYNC_VALUED} -i -o -P -F --profile --acl" if program != "rsync" else RSYNC_VALUED
        ) or [""]
        named = sources if is_remote(target) else []
    elif program in ("gh", "glab") and operands[:1] not in (["secret"], ["variable"], ["auth"], ["ssh-key"]):
        is_upload = operands[:1] in (["gist"], ["snippet"], ["release"])
        named = step.values("--body-file --input -F") + (operands[2:] if is_upload else [])
        named, texts = [re.sub(r"^[\w\[\].]+=@", "", each) for each in named], [step.input, *step.arguments]
    elif program == "git" and operands[:1] == ["add"] and not step.has("-n --dry-run"):
        named = operands[1:]
    elif program in ("cp", "mv", "ln") and operands and _PUBLIC_FOLDER.search(operands[-1]):
        named = operands[:-1]
    yield from map(step.path, named)
    if texts:
        yield from step.input_files
        for origin in origins(source for text in texts for source in sources_of(text)):
            yield from printed_by(origin)
    elif named:  # The line may have packed the files first.
        yield from (path for origin in origins(sources_of(step.input)) for path in printed_by(origin))


def runs_download(step: Step) -> bool:
    return any(
        (origin.program in _DOWNLOADERS or [origin.program, *origin.arguments[:1]] in (["gh", "api"], ["gh", "gist"]))
        and not any(map(_LOOPBACK.match, origin.arguments))
        for origin in origins(sources_of(step.code))
    )


def _hides_values(step: Step) -> bool:
    """Whether the command prints at most names, counts or nothing."""
    if step.program in _SEARCHES and step.has("-q -c -l -L --quiet --silent --count --files-with-matches --files"):
        return True
    if step.program == "diff" and step.has("-q --brief"):
        return True
    if step.program in ("sed", "perl", "yq") and any(re.match(r"-[a-zE]*i|--in-?place", each) for each in step.options):
        return True
    return _ONLY_NAMES.match(" ".join([step.program, *step.arguments])[:500]) is not None
