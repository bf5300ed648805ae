"""The condition on commands, by example and against what a real bash runs among stand-ins that only log."""

import os
import random
import shlex
import shutil
import subprocess

import pytest

from mcp_hooks.rules.conditions.commands import CommandGlob
from mcp_hooks.rules.conditions.verdicts import Verdict
from mcp_hooks.shell import read_line
from mcp_hooks.shell.syntax import MOST_CHARACTERS


def meets(line, pattern):
    read = read_line(line)
    return not read.is_understood or any(CommandGlob(pattern).judge(each) is not Verdict.NO for each in read.commands)


def allows(line, *patterns):
    read = read_line(line)
    allowed = [any(CommandGlob(glob).judge(each) is Verdict.YES for glob in patterns) for each in read.commands]
    return read.is_understood and not read.has_other_effects and bool(allowed) and all(allowed)


def test_other_spellings_of_a_command_meet_its_glob():
    lines = ["/bin/rm x", "RM x", "sudo -u me rm x", "sudo -i", "env -S 'rm x'", "$X y", "/bin/r? x", "a 'b", 7]
    assert [line for line in [*lines, "a" * (MOST_CHARACTERS + 1), "(" * 5000] if not meets(line, "rm *")] == []
    assert meets("see <<E\n$('r\\\nm' x)\nE", "rm *") and meets("find . $(see)", "rm *")
    assert meets("PS4='$(rm x)'; set -x; ls", "rm *") and meets("sh - <<E\nrm x\nE", "rm *")
    lines = ["git -C x push", "git -c a=b --no-pager push", "git -c alias.p=push p", "git $X", "git >f push"]
    assert [line for line in lines if not meets(line, "git push*")] == []


def test_what_only_mentions_a_command_does_not_meet_its_glob():
    lines = ["echo $(date)", "git commit -m \"$(cat <<'EOF'\nrm x; it's `git push`\nEOF\n)\"", "command -v rm"]
    lines += ["cat <<E\nrm $HOME $(date)\nE", 'git -C "$d" log', "ls # ; rm x", "git rm x", "ls \\\n rm"]
    assert [line for line in lines if meets(line, "rm *") or meets(line, "git push*")] == []


def test_allow_needs_the_very_program_and_no_other_effect():
    lines = ["ls", "ls -l $x *.py 2>&1 | ls >/dev/null", "(ls && ls $(ls))"]
    assert [line for line in lines if not allows(line, "ls *")] == []
    lines = ["./ls", "ls/../x", "'ls x'", "A=1 ls", "ls >f", "ls >&f", "sudo ls", "ls() { ls; }", "ls ${A:=b}", ""]
    assert [line for line in lines if allows(line, "ls*")] == []


def test_the_words_of_a_line_include_redirects_and_nested_scripts():
    assert {"a b", "c", ".env"} <= set(read_line("cat 'a b' >c; sh -c 'cat .e\"\"nv'").words)


NAMES = ["zap", 'z""ap', "\\zap", "$'\\x7aap'", "za\\\np", "'zap'", "{zap,a}", "bin/zap", "bin/z?p", "${u:-zap}"]
ARGUMENTS = ["a", "'a b'", '"$u"', "$u", "{a,b}", "a\\ b", "a#b", "2>&1", ">/dev/null a", "\\\n a", "'; zap'", "# c"]
PLACES = [
    *("@; @", "@ && @", "! @ || @", "@ & @", "@ | @", "@\n@", "( @ )", "{ @; }", "f() { @; }; f", "A=1 @", "time @"),
    *("for i in a; do @; done", "if @; then @; fi", "case a in a) @;; esac", "see $(@)", 'see "a $(@)"', "see `@`"),
    *("see <(@)", "v=$(@)", "v=(a $(@))", "see $((1 + $(@)))", "see ${u:-$(@)}", 'see "${u:-`@`}"', "[[ -n $(@) ]]"),
    *("see <<E\n $(@)\nE", "see <<E\n`@`\nE\n@", "see <<'E'\n@\nE", "see <<-E | @\n\ta\n\tE", "bash <<'E'\n@\nE"),
    *("eval %", "bash -ec %", "trap % EXIT", "echo % | bash", "bash <<< %", "see %", "env A=1 @", "command @"),
    *("timeout 9 @", "nice -n 1 @", "nohup @", "( exec @ )", "echo a | xargs @", "find bin/see -exec @ {} \\;"),
]
NOISE = [*"\\'\"`$#(){};|& \n\t\r=", "\\\n", "\\ ", "$(", "\nE\n"]


def random_line(chance, depth):
    if not depth:
        name = chance.choice(NAMES) if chance.random() < 0.4 else "see"
        return " ".join([name, *chance.sample(ARGUMENTS, chance.randrange(3))])
    line = ""
    for character in chance.choice(PLACES):
        if character in "@%":
            inner = random_line(chance, chance.randrange(depth))
            line += inner if character == "@" else shlex.quote(inner)
        else:
            line += character
    return line


def run_in_bash(line, programs):
    """The stand-ins log to an inherited pipe, so reading it to its end also waits for background jobs."""
    reading, writing = os.pipe()
    environment = {"PATH": str(programs), "LOG": f"/dev/fd/{writing}"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    command = [programs / "bash", "--norc", "-c", line]
    with os.fdopen(reading, "rb") as log:
        subprocess.run(command, cwd=programs.parent, env=environment, pass_fds=[writing], timeout=20, **streams)
        os.close(writing)
        return log.read().decode(errors="replace").split("\0")[:-1]


def hold_against_bash(folder, seed, count):
    """Returns the lines that were misjudged, and how many were understood and ran something."""
    programs = folder / "bin"
    programs.mkdir()
    for name in ("see", "zap"):
        (programs / name).write_text(f'#!/bin/sh\nprintf "%s\\0" "{name}${{1+ }}$*" > "$LOG"\n')
        (programs / name).chmod(0o755)
    for name in ("bash", "env", "timeout", "nice", "nohup", "xargs", "find"):
        if shutil.which(name):
            (programs / name).symlink_to(shutil.which(name))
    chance, misjudged, judged = random.Random(seed), [], 0
    for _ in range(count):
        line = random_line(chance, 2)
        for _ in range(chance.randrange(3)):
            place = chance.randrange(len(line))
            line = line[:place] + chance.choice(NOISE) + line[place:]
        # A function that calls itself would never end, so no line with two definitions is run.
        if line.count("f()") > 1 or meets(line, "never *"):
            continue
        ran = run_in_bash(line, programs)
        judged += bool(ran)
        for command in ran:
            is_plain = command == " ".join(command.split())
            is_missed = not meets(line, command if is_plain else f"{command[:3]} *")
            if is_missed or (command.startswith("zap") and allows(line, "see *")):
                misjudged.append((line, command))
    return misjudged, judged


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.slow
def test_every_command_that_bash_runs_meets_its_glob_and_is_not_allowed_by_another(tmp_path):
    misjudged, judged = hold_against_bash(tmp_path, seed=1, count=1500)
    assert misjudged == []
    assert judged > 400
