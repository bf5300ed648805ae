"""Sees through the programs that only run another, such as `sudo`, `npx`, `uv run` and `docker compose exec`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from mcp_hooks.shell.steps import Machine, after_options
from mcp_hooks.shell.wrappers import WRAPPERS


class _Runner(NamedTuple):
    """What stands between a runner's name and the command that it runs."""

    valued: str = ""
    """Its options that take a value."""
    operands: int = 0
    machine: Machine = "here"


_NODE = "-p --package --filter -F -C --dir --cwd -w --workspace --prefix"
_PYTHON = "--with -p --python --from --project --directory --package --extra --group --env-file --spec -n --name -e"
_CONTAINER = (
    "-e --env --env-file -u --user -w --workdir -v --volume -p --publish --name --network --net --platform --mount "
    "--entrypoint -l --label --index -f --file --project-name --profile --project-directory --context -H"
)
_KUBERNETES = "-n --namespace -c --container --context --kubeconfig"
_RUNNERS = {
    name.replace("+", " "): runner
    for names, runner in {
        "npx bunx pnpx npm+exec npm+x pnpm+exec pnpm+dlx yarn+exec yarn+dlx yarn+run bun+x corepack": _Runner(_NODE),
        "uv+run uvx uv+tool+run pipx+run poetry+run pipenv+run pdm+run hatch+run rye+run pixi+run": _Runner(_PYTHON),
        "conda+run mamba+run micromamba+run": _Runner(_PYTHON),
        "bundle+exec composer+exec dotnet+tool+run spring cross-env caffeinate chronic unbuffer noglob": _Runner(),
        "dotenv dotenvx+run env-cmd doppler+run op+run infisical+run railway+run": _Runner("-e -f -c -p -s --env-file"),
        "direnv+exec aws-vault+exec": _Runner(operands=1),
        "mise+exec mise+x asdf+exec devbox+run": _Runner(),
        "docker+exec docker+run docker+container+exec docker+compose+exec docker+compose+run": _Runner(
            _CONTAINER, 1, "container"
        ),
        "kubectl+exec": _Runner(_KUBERNETES, 1, "container"),
        "heroku+run sail ddev+exec": _Runner("-a --app -r --remote", 0, "container"),
    }.items()
    for name in names.split()
} | {name: _Runner(syntax.valued, syntax.operands) for name, syntax in WRAPPERS.items()}
_RUNNER_PROGRAMS = {name.split()[0]: runner.valued for name, runner in _RUNNERS.items()}

_SAME_AS = {"podman": "docker", "nerdctl": "docker", "oc": "kubectl", "k": "kubectl", "tofu": "terraform"}
_SAME_AS |= {"flyctl": "fly", "nodejs": "node", "py": "python", "grm": "rm", "gsed": "sed", "django-admin": "manage.py"}
_VERSION = re.compile(r"(?<=.)@[^/]*$|(?<=^python)[\d.]+$|(?<=^pip)[\d.]+$|\.(exe|cmd)$")
_ENTRY_SCRIPTS = {"python": ("manage.py", "setup.py"), "php": ("artisan", "console"), "ruby": ("rails", "rake")}
_OWN_TO_PACKAGE_MANAGERS = re.compile(
    r"workspaces|recursive|rm|remove|unlink|link|install|add|publish|unpublish|npm|run|test|env|init"
)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


class Unwrapped(NamedTuple):
    """The command that is left when the runners are taken off."""

    words: Sequence[str]
    """The first is the program's plain name."""
    written_program: str
    variables: list[str]
    machine: Machine


def plain_name(program: str) -> str:
    name = _VERSION.sub("", program.rpartition("/")[2].lower())
    return _SAME_AS.get(name, name)


def unwrap(words: Sequence[str]) -> Unwrapped:
    variables: list[str] = []
    machine: Machine = "here"
    while words:
        if _ASSIGNMENT.match(words[0]):
            variables.append(words[0])
            words = words[1:]
            continue
        program, arguments = plain_name(words[0]), words[1:]
        if program in ("docker-compose", "podman-compose"):
            program, arguments = "docker", ["compose", *arguments]
        if program == "cargo" and arguments and arguments[0].startswith("+"):  # It names a toolchain.
            arguments = arguments[1:]
        inner, runner = _run_by(program, arguments)
        if not inner:
            return Unwrapped([program, *arguments], words[0], variables, machine)
        words, machine = inner, machine if runner.machine == "here" else runner.machine
    return Unwrapped([], "", variables, machine)


def _run_by(program: str, arguments: Sequence[str]) -> tuple[Sequence[str], _Runner]:
    """The words of the command that this one runs, which are none if it is no runner."""
    if program == "python" and "-m" in arguments[:3]:
        return arguments[arguments.index("-m") + 1 :], _Runner()
    if program in _ENTRY_SCRIPTS:
        script = after_options(arguments, "-W -X -d")
        return script if script and plain_name(script[0]) in _ENTRY_SCRIPTS[program] else (), _Runner()
    if program not in _RUNNER_PROGRAMS or (program == "command" and {"-v", "-V"} & set(arguments[:1])):
        return (), _Runner()
    name, rest = program, arguments
    for _ in range(3):
        if runner := _RUNNERS.get(name):
            if program in ("mise", "kubectl", "aws-vault") and "--" in rest:
                return rest[rest.index("--") + 1 :], runner
            return after_options(after_options(rest, runner.valued)[runner.operands :], ""), runner
        rest = after_options(rest, _RUNNER_PROGRAMS[program])
        name, rest = " ".join([name, *rest[:1]]), rest[1:]
    if program in ("pnpm", "yarn", "bun"):  # These run an installed program that is named in place of a command.
        rest = after_options(arguments, _NODE)
        rest = rest[2:] if rest[:1] == ["workspace"] else rest
        if rest and re.fullmatch(r"[a-z][a-z-]*", rest[0]) and not _OWN_TO_PACKAGE_MANAGERS.fullmatch(rest[0]):
            return rest, _Runner()
    return (), _Runner()
