"""The statements that a command gives to a database. SQL in any other text, such as a commit message, is not code."""

import re

from mcp_hooks.shell.steps import Step

_CLIENT = re.compile(
    r"(psql|pgcli|mysql|mysqlsh|mariadb|mycli|sqlite3?|litecli|duckdb|sqlcmd|sqlplus|clickhouse(-client)?|cockroach|usql"
    r"|cqlsh|snowsql|cypher-shell|mongo|mongosh|redis-cli|valkey-cli|bq query|wrangler d1 execute|turso db shell"
    r"|prisma db execute|supabase db|pscale shell|heroku pg:psql|fly postgres connect|wp db query"
    r"|manage\.py (db)?shell\w*|rails (runner|r|db|dbconsole|c|console)|artisan tinker"
    r"|console \w+:(query:sql|run-sql))( |$)"
)
_TEXT_OR_COMMENT = re.compile(r"'(?:[^'\\]|\\.)*+'|--\s[^\n]*|/\*.*?\*/", re.DOTALL)
_OPTION_BEFORE_VALUE = re.compile(r"^(--[\w-]+=|-[ceQq](?=\w+ ))")
_TEST_DATABASE = re.compile(r"(.*[/=_.-])?test(ing|db)?([_.?-].*|\d*)|:memory:")


def given_to(step: Step) -> list[str]:
    """Nothing for a database whose name says that it is for tests."""
    if not _CLIENT.match(" ".join([step.program, *step.operands()[:2]])):
        return []
    if any(_TEST_DATABASE.fullmatch(word) for word in (*step.arguments, *step.variables) if " " not in word):
        return []
    texts = [_OPTION_BEFORE_VALUE.sub("", word) for word in step.arguments if re.search(r"[\s(]|\.\w+_all", word)]
    return [statement for text in (*texts, step.input) for statement in statements_in(text)]


def statements_in(text: str) -> list[str]:
    """In lower case, with single spaces, and without comments or the contents of strings."""
    bare = _TEXT_OR_COMMENT.sub(lambda found: "''" if found[0][0] == "'" else " ", text)
    statements = [" ".join(each.lower().split()) for each in re.split(r";|^\s*[\\.].*|^go$", bare, flags=re.MULTILINE)]
    statements = [each for each in statements if each]
    is_rehearsal = statements[-1:] == ["rollback"] and "commit" not in statements
    return [] if is_rehearsal else statements
