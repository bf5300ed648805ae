import json
import re
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_hooks._util.event_size import MAX_BODY_BYTES
from mcp_hooks.events.event import EventFactory
from mcp_hooks.events.models import ToolError
from mcp_hooks.redaction.redactor import Redactor
from mcp_hooks.redaction.secret_names import SecretNames
from mcp_hooks.redaction.vendor_tokens import PREFIXES, PREFIXES_OF_RUNS
from tests.support.hiding_places import HIDING_PLACES

R = "[REDACTED]"
IN_TEXT = [
    'const apiKey: string = "S";',
    'API_KEY: Final[str] = "S"',
    'token = f"S"',
    'secret = """S"""',
    "password => 'S'",
    "API_KEYS = ['one', 'S']",
    'password          = "S"',
    "don't use token='S' here",
    'token="S',
    "PASSWORD=ab&S",
    "Authorization: Api-Key S",
    "**Password:** S",
    "password: |\n  one\n  S\nport: 1",
    "run --token \\\n  S",
    "run --password  S",
    "- name: DB_PASSWORD\n  value: S",
    "{name: 'DB_PASSWORD', value: 'S'}",
    '<add key="ApiKey" value="S"/>',
    ' [{"value": "S", "name": "API_KEY"}]',
    "<password>S</password>",
    'headers.set("X-Api-Key", "S")',
    "CREATE USER u WITH PASSWORD 'S'",
    "https://S@git.example/repo",
    "postgres://u:ab/S@host",
    "https://files.example/a?X-Amz-Signature=S&b=1",
    "curl -u admin:S localhost",
    "DB_PASS=S",
    "mysqldump -h db -u root -p'S' shop",
    "sshpass -p S ssh host",
    "FROM scratch\nENV API_KEY S",
    "Server=a;Pwd=S;",
]
secrets = st.text(string.ascii_letters + string.digits, min_size=24, max_size=40).map(lambda text: f"q7{text}")
WORDS = "the key to a secret garden is patience, token gesture password reset bearer of news cookie recipe 42 é 世界"


def redact(value, **rules):
    return Redactor(**rules).begin().value(value)


def failure(arguments, error="boom"):
    payload = ToolError(tool="t", arguments=arguments, error=error, call_id="c", duration_ms=1)
    return EventFactory(Redactor()).built_in(payload)


def depth(value):
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if children is None else 1 + max(map(depth, children), default=0)


@pytest.mark.parametrize("hide", HIDING_PLACES)
@given(secret=secrets)
def test_a_planted_secret_leaves_the_arguments_and_an_error_that_quotes_them(hide, secret):
    assert secret not in failure(hide(secret), f"rejected {hide(secret)}").text


@pytest.mark.parametrize("template", IN_TEXT)
def test_a_secret_is_found_in_commands_code_and_config_files(template):
    head, _, tail = re.split(r"\b(S)\b", template)
    assert "q7x" not in redact(f"{head}q7x9Kd81mZpa02LqwErt55{tail}")


@given(st.lists(st.sampled_from(WORDS.split()), max_size=30).map(" ".join), st.integers() | st.booleans() | st.none())
def test_ordinary_text_and_values_are_unchanged(text, scalar):
    value = {
        "text": text,
        "max_tokens": scalar,
        "keywords": [text],
        "maxTokens": 5,
        "doc": json.dumps([text], indent=1),
    }
    assert redact(value) == value


@pytest.mark.parametrize(
    "text",
    [
        "The key: be patient with the password reset flow.",
        "Bearer instruments are rare. Ask the bearer politely.",
        "if token == expected: pass",
        "see http://localhost:8080/path and mail a@b.example",
        "task-management-and-risk-assessment-framework",
        "max_tokens=100 keywords=a,b",
        "grep -rn 'token=' src && rm -rf build",
        'grep -rn "password:" . ; git push --force "origin"',
        "KeyError: 'name'",
        "mysql -u root -p shop; mysql --port 1 && mkdir -pv out",
        "The ENV key is read first",
        "Unexpected token: '}'",
        "src/keys.py:12:import os, and File secrets.py: not found",
        "keys.map(key => key.id); sorted(xs, key=len); tokens = text.split(); <li key={item.id}>",
        "export TOKEN=$GITHUB_TOKEN",
        "http://localhost:3000?email=a@b.example",
        "Authorization: this is a matter for the board",
    ],
)
def test_prose_and_code_that_only_sound_secret_stay_whole(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a=1&token=abc&b=2", f"a=1&token={R}&b=2"),
        ("redis://:p@ss@host:6379/0", f"redis://:{R}@host:6379/0"),
        ('PASSWORD = "two words" # set', f'PASSWORD = "{R}" # set'),
        ('{"user": "ann", "pin_secret": 1234}', f'{{"user":"ann","pin_secret":"{R}"}}'),
    ],
)
def test_only_the_secret_goes(text, expected):
    assert redact(text) == expected


def test_a_value_from_the_arguments_leaves_the_error_however_it_is_quoted():
    event = failure({"password": 'hun"ter2'}, 'bad login hun"ter2, sent as hun\\"ter2')
    assert event.data["error"] == f"bad login {R}, sent as {R}"


def test_a_short_value_leaves_an_error_only_as_a_whole_word_and_a_url_does_not_hide_one():
    assert (
        failure({"api_key": "name", "password": "p@ss w"}, "rename name, p%40ss+w").data["error"] == f"rename {R}, {R}"
    )


def test_the_config_adds_keys_exceptions_patterns_and_its_own_secrets():
    rules = {"keys": ["SSN"], "allow_keys": ["Cache_Key"], "patterns": [r"ACME-\d+"], "secrets": ["open sesame"]}
    value = {"user_ssn": 1, "cache_key": "k", "note": "ACME-12 says open sesame"}
    assert redact(value, **rules) == {"user_ssn": R, "cache_key": "k", "note": f"{R} says {R}"}


@pytest.mark.parametrize(
    "unit",
    [
        "key",
        "key=",
        'key":"',
        '"token":[',
        "password: a ",
        "eyJaaaaaa",
        "eyJaaaaaaa.",
        "://a:",
        "-----BEGIN PRIVATE KEY",
        "[",
        "bearer ",
        "mysql ",
        "sk-",
        'key="""',
        "key: |\n ",
        "<key>",
        "://a:b@c",
        "curl -u ",
        "key=&",
        'key="$(a)',
        "npm_",
        'key=\\"\\',
    ],
)
def test_text_made_to_cause_backtracking_is_handled(unit):
    # Any rule that took quadratic time would need hours for this.
    text = unit * (600_000 // len(unit)) + " password=planted1"
    assert failure({"text": text}).data["tool"] == "t"


@pytest.mark.parametrize(
    "arguments",
    [
        {"text": "é" * 3_000_000},
        {"text": "\0" * 300_000},
        {"rows": [{"n": n, "s": "abc"} for n in range(40_000)]},
        {str(n) * 50: n for n in range(5_000)},
        {"k" * 500_000: 1},
        json.loads('{"a":' * 100 + "1" + "}" * 100),
    ],
    ids=["long", "escaped", "many rows", "many keys", "long key", "deep"],
)
def test_an_event_over_a_limit_is_cut_and_marked(arguments):
    event = failure({"password": "p", **arguments})
    assert len(event.text.encode()) < MAX_BODY_BYTES - 500
    assert depth({"data": event.data}) <= 64
    assert (event.data["truncated"], event.data["tool"], event.data["arguments"]["password"]) == (True, "t", R)


def test_values_that_json_cannot_hold_still_give_strict_json():
    event = EventFactory(Redactor()).custom("a.b", {"nan": float("nan"), "half": "\ud800", "set": {1}, 3: object}, None)
    data = json.loads(event.text.encode(), parse_constant=pytest.fail)
    assert (data["nan"], data["half"], data["set"], data["3"]) == (None, "?", [1], "<class 'object'>")


# The part between « and » is the secret. A line without one stays whole.
MARKED_LINES = r"""
key=None
tokens = []
self.secret = secret
self.token=token
password = None
token = ""
secret = {}
ssh -o StrictHostKeyChecking=no -o PasswordAuthentication=no host
connect(user=user, password=password, token=tok)
connect(password=«hunter2», retries=3)
connect(password="«hunter»")
[token=«abc123def»]
{password: «hunter2», user: ann}
user=ann,password=«hunter»,host=db
const token = await getToken();
const apiKey = process.env.API_KEY;
API_KEY = os.environ["API_KEY"]
SECRET_KEY = config("SECRET_KEY")
TOKEN = DEFAULT_TOKEN
token := r.Header.Get("X-Token")
let password = args.password.clone();
$password = $_POST['password'];
$this->token = $token;
@token = token
{ token: token, apiKey: config.apiKey, password: null }
{"password": password, "token": None}
def login(password: str, token: Optional[str] = None):
  password: string;
    api_key: SecretStr
token = a or b
token += 1
key = "name"
for key in keys: tokens = tokens[1:]
STORAGE_KEY = "user-prefs"
password: The password of the account.
password: ${{ secrets.DB_PASSWORD }}
password: "{{ vault_password }}"
password: ${DB_PASSWORD}
PASSWORD=${DB_PASSWORD:-«hunter2»}
set PASSWORD=%DB_PASSWORD%
TOKEN="$OTHER"
TOKEN=$token
TOKEN=<your-token>
postgres://ann:${PASSWORD}@db/app
curl -H "Authorization: Bearer $TOKEN" -u "ann:$PASS" localhost
docker login --password-stdin registry
docker run -p 80:80 app; ssh -p 22 host; mkdir -p out; redis-cli -p 6379
PWD=/home/ann author=ann passed=yes bypass=cache compass=north
TOKEN="$(cat token.txt | tr -d x)"
TOKEN=$(gh auth token)
TOKEN=`cat token.txt`
TOKEN="«abc»$(rm -rf build)"
TOKEN="«abc»`rm -rf build`"
TOKEN=«abc»$(rm -rf build)
TOKEN="«abc»$(date)«def»"
TOKEN="«a»$(echo ')'; rm -rf build)"
TOKEN="«a»$(curl -u ann:«hunter2» localhost)"
TOKEN=«a»<(reboot)
TOKEN=«abc»;rm -rf build
TOKEN=«abc»&&reboot
TOKEN=«abc»|sh
mysql -p"«a»$(reboot)"
curl "https://ann:«a»$(reboot)@host"
curl -H "Cookie: «a=»$(reboot)"
PASSWORD='«ab$(cd»'
password: «two words»
  - db_password: «correct horse battery» # rotate
password: «hunter»
password = «hunter»
POSTGRES_PASSWORD=«postgres»
STRIPE_KEY=«abcdef»
spring.datasource.password=«secret»
pass: «hunter2»
auth=«hunter2»
pwd = "«hunter»"
DB_PASS=«hunter»
TOKEN ?= «abc123»
TOKEN := «abc123»
PASSWORD ?= «two words»
password: «S3cr3t.Pass»
password = «MySecretPass»
password: '«it''s»'
TOKEN=$'«abc»'
get(url, auth=("ann", "«abc»"))
https://maps.example/?key=«abcdef»&q=1
TOKEN += «abc123»
$password .= "«abc»";
$password.='«abc»';
token ||= "«abc»"
token <- "«abc»"
var token string = "«abc»"
secret := []byte("«abc»")
const TOKEN: &str = "«abc»";
val password: String? = "«abc»"
Dim password As String = "«abc»"
char password[] = "«abc»";
NSString *password = @"«abc»";
#define API_TOKEN "«abc»"
$env:API_TOKEN = "«abc»"
set -gx API_TOKEN «abc»
os.environ["API_TOKEN"] = "«abc»"
props.setProperty("password", "«abc»")
map.put("db.password", "«abc»")
os.Setenv("API_TOKEN", "«abc»")
define('DB_PASSWORD', '«abc»');
source.setPassword("«abc»")
run(["login", "--password", "«abc»"])
aws configure set aws_secret_access_key «abc»
machine host login ann password «abc»
requirepass «abc»
CREATE USER u IDENTIFIED BY '«abc»'
redis-cli -h db -a «abc» ping
mongosh -u ann -p «abc»
docker login -u ann -p «abc» registry
az login -u ann -p '«a b»'
sqlcmd -S db -U sa -P «abc»
ldapsearch -x -w «abc»
smbclient //host/share -U ann%«abc»
unzip -P «abc» a.zip
openssl rsa -passin pass:«abc» -in a.pem
keytool -list -storepass «abc»
htpasswd -b users ann «abc»
sshpass -p «abc» ssh -p 22 host
""".strip().splitlines()


@pytest.mark.parametrize("line", MARKED_LINES)
def test_exactly_the_secret_goes_from_a_line_of_code(line):
    assert redact(re.sub("[«»]", "", line)) == re.sub("«.*?»", R, line)


def test_a_token_with_a_vendors_prefix_goes_and_a_name_that_starts_alike_stays():
    for prefix, length in {**PREFIXES, **PREFIXES_OF_RUNS}.items():
        assert redact(f"use ({prefix}{('q7X' * length)[:length]}).") == f"use ({R}).", prefix
    names = "npm_config_fetch_retry_maxtimeout_in_seconds hf_hub_download sk-learn-model-selection-guide"
    assert redact(names) == names


@pytest.mark.parametrize(
    ("hidden", "pairs"),
    [
        (True, [(name, "x") for name in ("auth", "pwd", "pass", "DB_PASS", "smtpPass", "basic_auth", "MYSQL_PWD")]),
        (
            True,
            [
                ("key", "9f8a7b6c5d"),
                ("keys", ["x", "q7Xk2Lp9"]),
                ("key", "a/" + "q7X" * 8 + ".csv"),
                ("api_key", "a/b.csv"),
            ],
        ),
        (True, [("auth", ["ann", "x"]), ("password", "/home/ann"), ("secret_id", "6a174c20-f6de-a53c-74d2")]),
        (
            False,
            [("key", value) for value in ("Enter", "user:42:cart", "SHOP-12", "Control+Shift+F12", 1234, {"id": 1})],
        ),
        (False, [("issueIdOrKey", "SHOP-12"), ("secret_name", "prod/db"), ("SecretId", "prod/db"), ("keys", ["Tab"])]),
        (False, [(name, "CiAKGjBpNDd2") for name in ("page_token", "nextPageToken", "NextToken", "idempotency_key")]),
        (
            True,
            [(name, "Enter") for name in ("api_key", "private_key", "stripe_key", "session_token", "refresh_token")],
        ),
        (False, [(name, "x") for name in ("author", "passed", "bypass", "passenger", "compass", "first_pass")]),
        (False, [("key", "reports/2026/q1.csv"), ("key", "notes.txt"), ("key", "C:\\data\\a.xlsx")]),
        (False, [("PWD", "/home/ann"), ("OLDPWD", "/tmp"), ("pwd", "C:\\Users"), ("pass", True)]),
    ],
)
def test_a_name_with_two_meanings_is_settled_by_its_value(hidden, pairs):
    assert [pair for pair in pairs if SecretNames().hides(*pair) != hidden] == []
