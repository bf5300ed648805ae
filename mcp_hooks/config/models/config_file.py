"""The shape of the config file. The JSON Schema and the checks both come from these models."""

import hashlib
import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote, unquote, urlsplit

from pydantic import (
    AfterValidator,
    AliasChoices,
    BeforeValidator,
    Field,
    TypeAdapter,
    field_validator,
    model_validator,
)

from mcp_hooks._util import tool_names
from mcp_hooks._util.errors import ConfigError
from mcp_hooks._util.logs import printable
from mcp_hooks.config.models.field_types import (
    Block,
    Headers,
    Level,
    ProxyUrl,
    Text,
    Trimmed,
    Url,
    Word,
    check_regex,
    filled_in,
)
from mcp_hooks.config.models.oauth import OAuth
from mcp_hooks.config.models.oidc import Oidc
from mcp_hooks.config.models.rules import Names, Rule, StrictBlock, read_packs, read_rules
from mcp_hooks.events.callers import OIDC_PREFIX
from mcp_hooks.net.guard import is_loopback_host
from mcp_hooks.signatures import STANDARD
from mcp_hooks.subscriptions.options import Options, Seconds


def _host(text: str) -> str:
    if "/" in text or text.count(":") == 1:
        raise ValueError("must be a host name or a glob, without a scheme, port or path")
    return text.strip("[]") if ":" in text else text


def _origin(text: str) -> str:
    """Spell an origin as a browser sends it."""
    origin = text.lower().removesuffix("/")
    if not re.fullmatch(r"[a-z][a-z0-9+.-]*://([\w.-]+|\[[0-9a-f:.]+\])(:\d+)?", origin, re.ASCII):
        raise ValueError("must be one origin, such as https://app.example.com, without a path or a wildcard")
    default_port = {"http": ":80", "https": ":443"}.get(origin.partition(":")[0], "")
    return origin.removesuffix(default_port)


def _without_comments(rules: Any) -> Any:
    return {k: v for k, v in rules.items() if not k.startswith(("//", "#"))} if isinstance(rules, dict) else rules


def _hex(text: str) -> str:
    if not re.fullmatch(r"(?:[0-9a-fA-F]{2})+", text):
        raise ValueError("must be hex, such as the output of `openssl rand -hex 32`")
    return text


def _printable(text: str) -> str:
    if printable(text) != text or "\n" in text:
        raise ValueError("has a control character")
    return text


def _transport(value: Any) -> Any:
    return re.sub(r"^streamable[-_]?", "", value.strip().lower()) if isinstance(value, str) else value


Protocol = Literal["auto", "legacy", "modern"]


PerMinute = Annotated[float, Field(lt=1e9, allow_inf_nan=False)]


class RateLimit(Block):
    """How many calls of a server's tools each caller may make in a minute. 0 is no limit."""

    requestsPerMinute: PerMinute = 0
    toolLimits: dict[Trimmed, PerMinute] = Field(default={}, description="By the tool's own name, without a prefix.")


class ServerEntry(Block):
    """An MCP server to stand in front of: a `command` to start, or a `url`."""

    command: Text | None = Field(default=None, min_length=1)
    args: list[Text] = []
    env: dict[str, Text] = Field(default={}, description="Added to the inherited environment.")
    envFile: Text | None = Field(default=None, description="A dotenv file for the child, relative to the config.")
    cwd: Text | None = Field(default=None, description="Relative to the config. Inherited if left out.")
    url: Url | None = None
    headers: Headers = {}
    oauth: OAuth | None = Field(default=None, description="Needed only for a client id, a secret or scopes.")
    type: Annotated[Literal["stdio", "http", "sse"] | None, BeforeValidator(_transport)] = Field(
        default=None,
        validation_alias=AliasChoices("type", "transport"),
        description="Without it, a `url` that ends in `/sse` uses the older SSE transport.",
    )
    prefix: str | None = Field(default=None, description="Put before its tools' names. The server's name by default.")
    protocol: Protocol = Field(default="auto", description="The protocol era to speak to it.")
    rateLimit: RateLimit | None = None
    disabled: bool = False

    @model_validator(mode="after")
    def _choose_transport(self) -> "ServerEntry":
        if self.type is None:
            if bool(self.command) == bool(self.url):
                raise ValueError("give either a command or a url")
            self.type = "stdio" if not self.url else "sse" if re.search(r"/sse/?(\?|$)", self.url) else "http"
        if not (self.command if self.type == "stdio" else self.url):
            raise ValueError(f"a server of type {self.type} needs a {'command' if self.type == 'stdio' else 'url'}")
        return self

    @property
    def login_obstacle(self) -> str | None:
        """Why this server's requests never carry an OAuth token, if they do not."""
        if self.type == "stdio" or not self.url:
            return "it is started by a command"
        if "authorization" in map(str.lower, self.headers):
            return "its Authorization header is sent instead"
        if "@" in urlsplit(self.url).netloc:
            return "the user and password in its url are sent instead"
        return "its oauth is turned off" if self.oauth and not self.oauth.enabled else None

    @property
    def may_log_in(self) -> bool:
        return self.login_obstacle is None

    @property
    def has_client_credentials(self) -> bool:
        return self.oauth is not None and self.oauth.needs_no_person

    def prefix_for(self, name: str) -> str:
        return name if self.prefix is None else self.prefix


class WebhookEntry(Options):
    """A subscriber of the operator's."""

    name: Annotated[Trimmed, AfterValidator(_printable)] | None = Field(
        default=None, description="Its id, so that a corrected URL keeps its backlog."
    )
    url: str = Field(default="", description="Required, except with `command`.")
    command: list[Text] = Field(default=[], description="For the `command` format: a program and its arguments.")
    secret: Text | list[Text] | None = Field(default=None, description="A list, newest first, is for rotation.")
    headers: Headers = Field(default={}, description="Sent with every delivery.")
    template: Any = Field(default=None, description="The body for the `template` format: JSON with `{{placeholders}}`.")
    approve: bool = Field(default=False, description="For the `ntfy` format: Approve and Deny buttons.")
    wait_seconds: Seconds | None = Field(
        default=None, description="A question that is settled within this time is not sent, nor a shorter turn's end."
    )
    disabled: bool = False

    @model_validator(mode="after")
    def _buttons_need_ntfy(self) -> Self:
        if self.approve and self.format != "ntfy":
            raise ValueError('approve needs "format": "ntfy"')
        if self.approve and not self.to_filter().wants_type("approval_requested"):
            raise ValueError("approve needs approval_requested among the events")
        if self.format == "ntfy" and self.wait_seconds is None:
            self.wait_seconds = 0
        return self


class Source(StrictBlock):
    """A service that posts its webhooks to `/sources/NAME`."""

    format: Literal["github", "standard", "bearer"]
    secret: Annotated[Text, AfterValidator(filled_in), Field(min_length=1)]
    share: Names = Field(default=[], description='The project folders and callers that may read its events, or "*".')

    @model_validator(mode="after")
    def _secret_fits(self) -> Self:
        if self.format == "standard":
            STANDARD.key(self.secret.strip())
        return self


class Permissions(Block):
    """Which calls run, which are denied, and which need a person's approval."""

    default: Level = "allow"
    rules: dict[Trimmed, Level] | list[Rule] = Field(
        default={},
        description="Tool names or globs to levels; or a list of rules, of which the first that decides wins.",
    )
    packs: Annotated[list[str], BeforeValidator(read_packs, json_schema_input_type=list[str] | str)] = Field(
        default=[],
        description='Ready-made rules that ask before an accident: "*", or their names. They come after `rules`.',
    )
    protect_config: bool | None = Field(
        default=None,
        description="Calls that name mcp-hooks' own files need approval. On by default if `rules` is a list.",
    )
    on_tool_change: Literal["report", "hide"] = Field(
        default="report", description="`hide` withdraws a changed or added tool until `mcp-hooks tools accept`."
    )

    @field_validator("rules", mode="wrap")
    @classmethod
    def _read_either_form(cls, rules: Any, _: object) -> Any:
        """Each form is checked by itself, so that an error speaks only of the form that was used."""
        if isinstance(rules, list):
            return read_rules(rules)
        return TypeAdapter(dict[Trimmed, Level]).validate_python(_without_comments(rules))


class Results(Block):
    """What is done with the results of tools."""

    redact: Names = Field(default=[], description="Tools whose results lose their secrets before the model sees them.")
    record: Names = Field(default=[], description="Tools whose results go into `tool_result`, redacted and cut.")


class Approvals(Block):
    """How a call waits for a person."""

    wait_seconds: Seconds = Field(default=45, description="How long a call waits for a person's decision.")
    ask_in_client: bool = Field(default=False, description="A local client asks its own user. It is trusted to do so.")
    max_pending: int = Field(default=100, ge=1, description="Undecided requests a caller may have. More are refused.")
    ttl_seconds: Seconds = Field(default=900, gt=0, description="How long a request lasts, and then an approval.")


class Subscriptions(Block):
    """What a model's subscriptions may do."""

    scope: Literal["project", "all"] = Field(
        default="project", description="Whose events a local agent reads: its own project's, or all projects'."
    )
    allow_loopback: bool | None = Field(default=None, description="On by default, unless `http.host` is not loopback.")
    allow_private_networks: bool = False
    allowed_hosts: list[Annotated[Trimmed, AfterValidator(_host)]] | None = Field(
        default=None, description="Host names or globs; others are refused. With null, all but loopback are held."
    )
    hmac_secret: Annotated[str, AfterValidator(_hex)] | None = Field(
        default=None, description="Hex. Signs for subscriptions that give no secret."
    )


class Redaction(Block):
    """Additions to the built-in rules for finding secrets, and exceptions to them."""

    keys: list[Trimmed] = Field(default=[], description="A key that contains one of these is a secret.")
    allow_keys: list[Trimmed] = Field(
        default=[], description="Keys that are not secrets, or `TOOL_GLOB:KEY` for some tools only."
    )
    patterns: list[Annotated[Word, AfterValidator(check_regex)]] = Field(default=[], description="Regular expressions.")


class Delivery(Block):
    """How webhooks are sent, and how long their history is kept."""

    concurrency: int = Field(default=32, ge=1, le=1000, description="Attempts in flight, shared by all subscriptions.")
    retention_days: float = Field(default=30, gt=0, le=36500)
    durability: Literal["process", "power"] = Field(
        default="power", description="What a commit survives. `process` does not wait for the disk."
    )
    proxy: ProxyUrl | None = Field(
        default=None, repr=False, description="An outbound proxy, as `http://user:password@host:port`."
    )
    ca_file: Text | None = Field(
        default=None, description="PEM authorities to trust beside the system's. Relative to the config."
    )
    when_unrecorded: Literal["run", "deny"] = Field(
        default="run", description="What becomes of a call whose `tool_call` neither the database nor the disk takes."
    )


class Token(Block):
    """A bearer token, and what its holder may do."""

    token: Annotated[Trimmed, AfterValidator(filled_in)]
    admin: bool = False
    approver: bool = Field(default=False, description="May see and decide requests for approval, and nothing else.")
    roles: Names = Field(default=[], description="For the rules' `role`.")

    @property
    def only_approves(self) -> bool:
        """An admin keeps every right, also with `approver`."""
        return self.approver and not self.admin

    def credential(self, name: str) -> str:
        """A value that changes with the token's name, value and rights, and reveals none of them."""
        return hashlib.sha256(repr((name, self)).encode()).hexdigest()


class Http(Block):
    """Where `serve --http` and `console` listen, and who may use them."""

    host: Trimmed = "127.0.0.1"
    port: int = Field(default=3100, ge=0, le=65535)
    public_url: Url | None = Field(default=None, description="Where people and clients reach it, behind a proxy.")
    tokens: dict[Trimmed, Token] = Field(default={}, description="Bearer tokens, by the name of their caller.")
    oidc: Oidc | None = Field(default=None, description="An identity provider, whose tokens are accepted as well.")
    allowed_hosts: list[Annotated[Trimmed, AfterValidator(_host)]] = Field(
        default=[], description="More names, or globs, that the `Host` header may have."
    )
    allowed_origins: list[Annotated[Trimmed, AfterValidator(_origin)]] = Field(
        default=[], description="The origins of web pages that may call the server, with CORS."
    )

    @property
    def base_path(self) -> str:
        """The path of `public_url`, which starts every link: empty, or like `/hooks`."""
        path = unquote(urlsplit(self.public_url or "").path).strip("/")
        return quote(f"/{path}") if path else ""

    @property
    def needs_token(self) -> bool:
        return bool(self.tokens or self.oidc)

    def is_reserved(self, name: str | None) -> bool:
        """Whether only a caller from the identity provider may have this name."""
        return self.oidc is not None and name is not None and name.startswith(OIDC_PREFIX)

    @model_validator(mode="after")
    def _tokens_differ(self) -> "Http":
        if len({entry.token for entry in self.tokens.values()}) < len(self.tokens):
            raise ValueError("two names have the same token")
        return self

    def refuse_if_open(self) -> None:
        if not self.needs_token and not is_loopback_host(self.host):
            raise ConfigError(
                f"Listening on {self.host} would let anyone in. Add http.tokens or http.oidc to the config."
            )


class Settings(Block):
    """Everything in the file but its lists of servers and subscribers."""

    permissions: Permissions = Field(default_factory=Permissions)
    results: Results = Field(default_factory=Results)
    approvals: Approvals = Field(default_factory=Approvals)
    subscriptions: Subscriptions = Field(default_factory=Subscriptions)
    sources: dict[Annotated[str, Field(pattern=r"^[a-z0-9_-]{1,64}$")], Source] = {}
    redaction: Redaction = Field(default_factory=Redaction)
    delivery: Delivery = Field(default_factory=Delivery)
    http: Http = Field(default_factory=Http)
    startup_seconds: Seconds = Field(
        default=10,
        description="How long the first answers wait for upstream servers. Unset: until 8 s after the start.",
    )
    max_tool_name_length: int = Field(
        default=tool_names.LONGEST, ge=24, le=128, description="An upstream's longer names are cut, and end in a hash."
    )
    plugins_dir: Text = Field(default="plugins", description="Relative to the config.")
    memory: bool = Field(default=True, description="False removes the memory tools.")
    database: Text | None = Field(default=None, min_length=1, description="A path, or a `postgresql://` URL.")


class ConfigFile(Settings):
    """The configuration of mcp-hooks."""

    servers: dict[str, ServerEntry] = {}
    mcpServers: dict[str, ServerEntry] = Field(default={}, description="The same as `servers`.")
    webhooks: list[WebhookEntry] = []
