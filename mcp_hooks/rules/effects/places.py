"""Tells what sort of place a path is in: the project, the home folder, build output, a cache, the system and so on."""

import fnmatch
import os
import posixpath
import re
import tempfile
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from mcp_hooks._util.projects import work_tree_of
from mcp_hooks.calls.call import Call
from mcp_hooks.shell.words import UNKNOWN


def _names(globs: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs.split())), re.IGNORECASE)


ALWAYS_BUILT = _names(
    "node_modules __pycache__ .venv venv .tox .nox .*_cache .hypothesis *.egg-info .eggs .next .nuxt .svelte-kit "
    ".turbo .parcel-cache .vite .angular .gradle .dart_tool .terraform .nyc_output htmlcov DerivedData Pods "
    ".ipynb_checkpoints .DS_Store Thumbs.db *.py[co] *.tsbuildinfo .coverage .eslintcache *.sw[op] *~"
)
"""Folders and files that a tool makes again."""
USUALLY_BUILT = _names(
    "build dist out target obj _build coverage .output .cache tmp .tmp temp test-results playwright-report "
    "storybook-static cmake-build-* *.o *.class *.log *.tmp *.orig *.rej *.pid *.sock *.out"
)
"""The same, though some projects keep source under such a name."""

_TEMPORARY = re.compile(r"(/private)?(/tmp|/var/tmp|/var/folders/[^/]+/[^/]+/[TC])/.+|/dev/shm/.+|/run/user/\d+/.+")
_CACHE_IN_HOME = re.compile(
    r"(.*/)?\.?(caches?|_cacache|tmp)(/.*)?|(\.npm|\.pnpm-store|\.cargo/(registry|git)|\.m2/repository|\.ivy2|go/pkg"
    r"|\.nuget/packages|\.pub-cache|\.cocoapods|\.node-gyp|\.local/share/(pnpm/store|virtualenvs)|Library/pnpm/store"
    r"|\.ccache|\.zcompdump[^/]*|\.gradle/(daemon|wrapper))(/.*)?",
    re.IGNORECASE,
)
_SYSTEM_CACHE = re.compile(r"(/var/cache|/var/lib/apt/lists|/Library/Caches)/.+")
_SYSTEM = re.compile(
    r"/([*.\[?][^/]*(/.*)?)?|/(home|Users|var|opt|srv|mnt|tmp|dev|root)(/\*+)?|[A-Za-z]:(/Windows.*|/\*?)?"
    r"|(/private)?/(etc|usr|s?bin|lib\w*|boot|sys|proc|System|Library|Applications|var/(lib|log|spool|db))(/.*)?"
)
_DISK = re.compile(r"/dev/([shv]d[a-z*]|xvd|nvme|mmcblk|r?disk|md\d|dm-|mapper/|vg\w*/).*")
_STARTUP_IN_HOME = re.compile(
    r"\.(bashrc|bash_(profile|login|aliases)|profile|z(shrc|profile|shenv|login)|[ck]shrc|gitconfig|vimrc|tmux\.conf"
    r"|xinitrc|xprofile|inputrc|ssh/(authorized_keys2?|config|rc)|config/(fish|autostart|systemd|git)/.*)"
    r"|Library/LaunchAgents/.*"
)
_CREDENTIALS = re.compile(
    r"""(.*/)?(
        \.env([._-][^/]+)? | [^/]+\.env | \.envrc | \.dev\.vars | [._]netrc | \.pgpass | \.pypirc | \.git-credentials
      | \.my\.cnf | \.s3cfg | \.vault-token | \.htpasswd | id_(rsa|dsa|ecdsa|ed25519)[\w-]* | ssh_host_\w+_key
      | [^/]+\.(pem|key|p12|pfx|p8|ppk|jks|keystore|kdbx|tfstate) | kubeconfig(\.ya?ml)? | secrets?\.(auto\.)?tfvars
      | \.?(credentials|secrets?)\.(json|ya?ml|toml) | [^/]*(service[-_]?account|client_secret|adminsdk)[^/]*\.json
      | \.ssh(/(?!config$|known_hosts|authorized_keys|environment$).*)? | \.gnupg(/(?!.*\.conf$).*)?
      | \.aws(/(?!config$).*)? | \.kube(/config.*|/\*)? | \.docker/config\.json | \.azure(/.*(token|\*).*)?
      | \.config/(gcloud(/.*(credentials|tokens|\*).*)?|gh(/hosts\.yml|/\*)?|hub|rclone/.*|doctl/.*|sops/age/.*)
      | \.(cargo|gem|terraform\.d)/credentials[^/]* | \.(codex|composer|config/composer)/auth\.json
      | \.gemini/oauth_creds\.json | (huggingface|\.fly)/(token|config\.yml) | \.password-store(/.*)? | Keychains(/.*)?
    ) | /etc/g?shadow | /proc/[^/]+/environ | (/var)?/run/secrets/.+""",
    re.VERBOSE | re.IGNORECASE,
)
_CREDENTIALS_IN_HOME = re.compile(r"\.npmrc|\.yarnrc(\.yml)?|\.m2/settings\.xml|\.gradle/gradle\.properties|\.boto")
_NO_SECRET = re.compile(
    r".*([._-](example|sample|template|tmpl|dist|defaults?|schema|enc|sops)\b[^/]*|\.(pub|md|[jt]sx?|py|go|rs)"
    r"|(^|/)([^/]*[._-])?(pub|public|cert|certificate|(full)?chain|ca|cacert|bundle|crt)([._-][^/]*)?\.(pem|key))"
    r"|(.*/)?(fixtures?|testdata|__fixtures__|node_modules|site-packages|templates)/.*",
    re.IGNORECASE,
)
_HISTORY = re.compile(r"\.git(/(\*+|objects|refs|packed-refs|HEAD|index|config|logs|objects/.*|refs/(heads|\*).*))?")


@dataclass(frozen=True)
class Places:
    """The folders by which one call's paths are judged."""

    home: str
    projects: tuple[str, ...]
    """The work tree that the call is made in, and that of its conversation's project."""

    @classmethod
    def of(cls, call: Call) -> Self:
        cwd = call.cwd or ""
        if call.is_local:
            home = os.path.expanduser("~").replace(os.sep, "/")  # noqa: PTH111 (it never raises)
            # Outside a repository the project is where the conversation began, and not any folder that it changes to.
            folders = [work_tree_of(cwd) if cwd else None, call.caller.project or cwd]
        else:
            found = re.match(r"(\w:)?(/(home|Users)/[^/]+|/root)", cwd)
            home, folders = found[0] if found else "/home/user", [cwd]
        usable = (each for each in folders if each and not is_within(home, each) and not _SYSTEM.fullmatch(each))
        return cls(home, tuple(dict.fromkeys(usable)))

    def project_of(self, path: str) -> str | None:
        return next((project for project in self.projects if is_within(path, project)), None)

    def kinds_of(self, path: str) -> set[str]:
        """Where the path is, and also `credentials` or `startup` for such a file."""
        where, in_home = self._where(path), path.removeprefix(f"{self.home}/")
        kinds = {where}
        if where == "home" and _STARTUP_IN_HOME.fullmatch(in_home):
            kinds.add("startup")
        if where != "temporary" and _holds_credentials(path.removeprefix(self.project_of(path) or ""), in_home):
            kinds.add("credentials")
        return kinds

    def _where(self, path: str) -> str:
        if path.startswith(UNKNOWN):
            return "unknown"
        if project := self.project_of(path):
            inner = path[len(project) + 1 :]
            if not inner or _HISTORY.fullmatch(inner) or covers(path, f"{project}/.git"):
                return "repository"
            return "build" if any(map(ALWAYS_BUILT.match, inner.split("/"))) else "project"
        if _DISK.fullmatch(path):
            return "disk"
        if path.startswith("/dev/") and not _SYSTEM.fullmatch(path) and not _TEMPORARY.fullmatch(path):
            return "unknown"  # Such as /dev/null, which holds nothing.
        if is_within(path, self.home):
            in_home = path[len(self.home) + 1 :]
            return "build" if _is_built(in_home) else "cache" if _CACHE_IN_HOME.fullmatch(in_home) else "home"
        if any(covers(path, folder) for folder in (self.home, *self.projects)):
            return "system" if _SYSTEM.fullmatch(path) else "elsewhere"
        if _TEMPORARY.fullmatch(path) or path.startswith(f"{tempfile.gettempdir()}/"):
            return "temporary"
        if _SYSTEM_CACHE.fullmatch(path):
            return "cache"
        return "system" if _SYSTEM.fullmatch(path) else "build" if _is_built(path) else "elsewhere"


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(f"{folder.rstrip('/')}/")


def covers(glob: str, path: str) -> bool:
    """Whether the glob matches the path, or a folder that holds it."""
    return _pattern_of(glob).match(f"{path.rstrip('/')}/") is not None


@lru_cache(maxsize=256)
def _pattern_of(glob: str) -> re.Pattern[str]:
    """As in a shell, `*` leaves hidden names out. After `**`, which comes from `find`, it does not."""
    parts, is_deep = [], False
    for name in glob.rstrip("/").split("/"):
        if name == "**":
            parts.append("" if is_deep else "(?:[^/]+/)*?")
            is_deep = True
        else:
            any_name = fnmatch.translate(name).removeprefix("(?s:").removesuffix(r")\Z").removesuffix(r")\z")
            hidden = "" if is_deep or name.startswith(".") else r"(?!\.)"
            pattern = re.sub(r"\\.|\[.*?\]|\.", lambda each: "[^/]" if each[0] == "." else each[0], any_name)
            # The name may also be meant as it stands, as a route's folder `[id]` is.
            parts.append(f"(?:{hidden}{pattern}|{re.escape(name)})/")
    return re.compile("".join(parts))


def fixed_part(glob: str) -> str:
    """The folder or file that the glob names before its first wildcard."""
    first = re.search(rf"[*?\[{UNKNOWN}]", glob)
    return posixpath.dirname(glob[: first.start()]) if first else glob


def _is_built(path: str) -> bool:
    names = re.sub(r"(/\*+)+$", "", path).split("/")
    return any(map(ALWAYS_BUILT.match, names)) or (len(names) > 1 and USUALLY_BUILT.match(names[-1]) is not None)


def _holds_credentials(path: str, in_home: str) -> bool:
    # A glob counts if it is plainly aimed at such files, as `.env*` and `*.pem` are.
    folder, slash, name = path[-300:].rpartition("/")
    plain = {name, name.replace("*", ""), name.replace("*", "x")} if name.strip("*") else {name}
    spellings = [f"{folder.removesuffix('/**')}{slash}{each}" for each in plain]
    is_credentials = any(_CREDENTIALS.fullmatch(each) and not _NO_SECRET.fullmatch(each) for each in spellings)
    return is_credentials or _CREDENTIALS_IN_HOME.fullmatch(in_home) is not None
