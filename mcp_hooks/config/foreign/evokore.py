"""Turns EVOKORE's `permissions.yml` and its variables into our settings, for a config that lacks those settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError

from mcp_hooks._util.errors import ConfigError, explain, nearest, suggest
from mcp_hooks.config.document import read_text
from mcp_hooks.config.models.config_file import Http, Permissions, Token
from mcp_hooks.config.models.field_types import LEVELS, Block, Level, Trimmed
from mcp_hooks.config.models.oidc import Oidc
from mcp_hooks.config.models.rules import Rule, StrictBlock
from mcp_hooks.config.settings import Problem
from mcp_hooks.config.variables import Variables
from mcp_hooks.events.filters import is_glob

FILE_NAME = "permissions.yml"
_DEFAULT_DENY = "EVOKORE_SECURITY_DEFAULT_DENY"
_AUTH_TOKEN = "EVOKORE_AUTH_TOKEN"
_OIDC_VARIABLES = {
    "issuer": "EVOKORE_OAUTH_ISSUER",
    "audience": "EVOKORE_OAUTH_AUDIENCE",
    "jwks_uri": "EVOKORE_OAUTH_JWKS_URI",
}
_DEEPEST_MAPPING = 4  # The file, its roles, one role, and that role's overrides.

_BlankIsEmpty = BeforeValidator(lambda value: {} if value is None else value)
Levels = Annotated[dict[Trimmed, Level], _BlankIsEmpty]


class Role(StrictBlock):
    """One entry of `roles`."""

    default_permission: Level
    overrides: Levels = Field(default_factory=dict)


class PermissionsFile(Block):
    """The contents of `permissions.yml`."""

    rules: Levels = Field(default_factory=dict)
    roles: Annotated[dict[Trimmed, Role], _BlankIsEmpty] = Field(default_factory=dict)
    active_role: str | None = None

    def permissions_of(self, role: str) -> Permissions:
        """A role's overrides come first, then the file's rules, and then the role's default."""
        chosen = self.roles[role]
        return Permissions(default=chosen.default_permission, rules=_exact(self.rules | chosen.overrides))


def read_permissions(
    path: Path | None,
    roles: tuple[str, ...],
    http: Http,
    variables: Variables,
    problems: list[Problem],
) -> Permissions:
    """`path` is None if there is no such file. `roles` are those that the environment gives."""
    default: Level = "deny" if _denies_by_default(variables, problems) else "allow"
    if path is None:
        if variables.get("EVOKORE_ROLE"):
            problems.append(Problem(f"EVOKORE_ROLE has no effect, because no {FILE_NAME} is beside the config."))
        return Permissions(default=default)
    file = _read_file(path, problems)
    if roles:
        source = "MCP_HOOKS_ROLE" if variables.get("MCP_HOOKS_ROLE") else "EVOKORE_ROLE"
        usual = file.permissions_of(_one_role(path, file, source, roles))
    elif file.active_role:
        usual = file.permissions_of(_one_role(path, file, "active_role", (file.active_role,)))
    else:
        usual = Permissions(default=default, rules=_exact(file.rules))
    token_roles = {
        _one_role(path, file, f"http.tokens.{name}.roles", tuple(token.roles))
        for name, token in http.tokens.items()
        if token.roles and file.roles
    }
    if http.oidc:
        token_roles = set(file.roles)
    if not token_roles:
        return usual
    rules: list[Rule] = []
    # A provider's token may have several roles. The first in this order decides, and that is the strictest.
    for role in sorted(token_roles, key=lambda role: (-LEVELS.index(file.roles[role].default_permission), role)):
        own, match = file.permissions_of(role), {"role": role}
        rules += _as_list(own, f"roles.{role}", match)
        rules.append(Rule(name=f"roles.{role}.default_permission", match=match, action=own.default))
    if http.oidc:
        reason = f"The caller's token has roles, but none that {FILE_NAME} knows."
        rules.append(Rule(name="roles.unknown", match={"role": "*"}, action="deny", reason=reason))
    return Permissions(default=usual.default, rules=rules + _as_list(usual, "rules", {}))


def overruled(path: Path | None, block: Permissions, variables: Variables) -> list[Problem]:
    """A warning for each part of an EVOKORE set-up that the config's own `permissions` block wins over."""
    ignored = [str(path)] if path else []
    if variables.get(_DEFAULT_DENY) == "true" and block.default != "deny":
        ignored.append(_DEFAULT_DENY)
    uses_roles = isinstance(block.rules, list) and any("role" in rule.match or rule.hook for rule in block.rules)
    if variables.get("EVOKORE_ROLE") and not uses_roles:
        ignored.append("EVOKORE_ROLE")
    return [
        Problem(f"{each} is ignored, because the config has a 'permissions' block.", drops=False) for each in ignored
    ]


def adopt_authentication(http: Http, variables: Variables, problems: list[Problem]) -> None:
    """Fill in `http.tokens` or `http.oidc` from EVOKORE's variables, if the config has neither."""
    if (variables.get("EVOKORE_AUTH_REQUIRED") or "").strip().lower() != "true":
        return
    wants_jwt = (variables.get("EVOKORE_AUTH_MODE") or "").strip().lower() == "jwt"
    static_token = (variables.get(_AUTH_TOKEN) or "").strip()
    if http.needs_token:
        if wants_jwt:
            ignored = None if http.oidc else "EVOKORE_AUTH_MODE"
        else:
            is_listed = any(entry.token == static_token for entry in http.tokens.values())
            ignored = _AUTH_TOKEN if static_token and not is_listed else None
        if ignored:
            message = f"{ignored} is ignored, because the config has its own http.tokens or http.oidc."
            problems.append(Problem(message, drops=False))
    elif wants_jwt:
        http.oidc = _identity_provider(variables)
    elif static_token:
        try:
            http.tokens = {"evokore": Token(token=static_token)}
        except ValidationError as error:
            raise ConfigError(f"{_AUTH_TOKEN}: {explain(error)}") from None
    else:
        raise ConfigError(
            f"EVOKORE_AUTH_REQUIRED is set, but {_AUTH_TOKEN} is not, and the config has no http.tokens or http.oidc."
        )


def private_variables(variables: Variables) -> set[str]:
    return {_AUTH_TOKEN} if variables.values.get(_AUTH_TOKEN) else set()


def _identity_provider(variables: Variables) -> Oidc:
    """EVOKORE skips the check of an issuer or audience that is not set, which lets in tokens meant for others."""
    given = {key: variables.get(name) for key, name in _OIDC_VARIABLES.items()}
    if unset := [_OIDC_VARIABLES[key] for key in ("issuer", "audience") if not given[key]]:
        raise ConfigError(f"EVOKORE_AUTH_MODE=jwt needs {' and '.join(unset)}, or http.oidc in the config.")
    try:
        return Oidc.model_validate(given | {"roles_claim": "role"})
    except ValidationError as error:
        raise ConfigError(f"EVOKORE_OAUTH_*: {explain(error)}") from None


def _denies_by_default(variables: Variables, problems: list[Problem]) -> bool:
    value = variables.get(_DEFAULT_DENY)
    if value not in (None, "true", "false"):
        problems.append(Problem(f"{_DEFAULT_DENY} denies nothing, because only the exact value 'true' turns it on."))
    return value == "true"


def _one_role(path: Path, file: PermissionsFile, source: str, roles: tuple[str, ...]) -> str:
    """EVOKORE goes on without a role that it does not know, which would let a misspelt `readonly` write."""
    if len(roles) > 1:
        raise ConfigError(f"{source} names several roles, but with {path} a caller has one.")
    [role] = roles
    if role not in file.roles:
        raise ConfigError(f"{source} names the role '{role}', which {path} does not have.{suggest(role, file.roles)}")
    return role


def _exact(levels: Mapping[str, Level]) -> dict[str, Level]:
    """EVOKORE compares whole names, so an entry such as `"*": allow` allows nothing there, and must not here."""
    return {tool: level for tool, level in levels.items() if not is_glob(tool)}


def _as_list(permissions: Permissions, label: str, match: dict[str, Any]) -> list[Rule]:
    assert isinstance(permissions.rules, dict)
    return [
        Rule(name=f"{label}.{tool}", tool=[tool], match=match, action=level)
        for tool, level in permissions.rules.items()
    ]


def _read_file(path: Path, problems: list[Problem]) -> PermissionsFile:
    document = _read_yaml(path)
    if not isinstance(document, dict) or not document.keys() & PermissionsFile.model_fields.keys():
        raise ConfigError(f"{path} is empty, or has neither 'rules' nor 'roles'. For no rules, write 'rules: {{}}'.")
    for key in document:
        meant = nearest(str(key), PermissionsFile.model_fields, cutoff=0.7)
        if meant and meant != key:
            raise ConfigError(f"{path}: unknown key '{key}'. Did you mean '{meant}'?")
    try:
        file = PermissionsFile.model_validate(document)
    except ValidationError as error:
        raise ConfigError(f"{path}: {explain(error)}") from None
    tools = [*file.rules, *(tool for role in file.roles.values() for tool in role.overrides)]
    for tool in filter(is_glob, dict.fromkeys(tools)):
        problems.append(Problem(f"{path}: '{tool}' is ignored, as in EVOKORE. A glob needs a 'permissions' block."))
    return file


def _read_yaml(path: Path) -> Any:
    import yaml  # Few set-ups have the file, and the import would slow every start.

    def refuse_repeated_keys(node: yaml.Node | None, depth: int) -> None:
        if isinstance(node, yaml.MappingNode) and depth <= _DEEPEST_MAPPING:
            seen = set()
            for key, value in node.value:
                if key.value in seen:
                    raise ConfigError(f"{path}, line {key.start_mark.line + 1}: '{key.value}' appears twice. Keep one.")
                seen.add(key.value)
                refuse_repeated_keys(value, depth + 1)

    text = read_text(path)
    try:
        document = yaml.safe_load(text)
        refuse_repeated_keys(yaml.compose(text, yaml.SafeLoader), 1)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{path}{line}: not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise ConfigError(f"{path} is not valid YAML: it has a bad character or value, or nests too deeply.") from None
    return document
