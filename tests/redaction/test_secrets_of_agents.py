"""Secrets in the forms in which coding agents really handle them. «» marks what must go, and the rest must stay."""

import json
import re

import pytest

from mcp_hooks.redaction.redactor import REDACTED, Redactor
from tests.support.agent_reports import fire, shell
from tests.support.repositories import repository

pytestmark = pytest.mark.anyio

AWS_ID, AWS_SECRET = "AKIA" + "Q3EGUYT5ZK7M2WXN", "wJa1rXUtnFEMI/K7MDENG/bPxRfiCY" + "zT4kLq9vB2"
RUN = "3Zk9Qm2Xv7Lp4Rt8Wn6Yb1Hc5Jd0Fg"

DIFFS = [
    "- name: DB_PASSWORD\n-    value: «hunter2»\n+    value: «s3cret-new»\n",
    "@@ -1,2 +1,2 @@\n   - name: API_TOKEN\n-    value: «old9»\n+    value: «new9»\n   - name: HOST\n     value: db",
    '+  - name: SMTP_PASSWORD\r\n+    value: "«mail pass»"\r\n+  - name: PORT\r\n+    value: "2525"\r\n',
    "*** Update File: app.yml\n password: |\n-  «first9line»\n+  «other9line»\n host: db\n",
    '+  {\n+    "name": "CLIENT_SECRET",\n+    "value": "«abc-def»"\n+  }',
    "3c3\n<   - name: DB_PASSWORD\n<     value: «gone1234»\n---\n>   - name: HOST\n>     value: localhost",
]
INPUTS = [
    "gh auth login --with-token <<< «plainvalue»",
    "echo «swordfish» | docker login -u ci --password-stdin registry.example",
    "cd x && printf '%s' \"«two words»\" | helm registry login r.example --password-stdin -u ci && ls",
    "podman login --password-stdin -u ci <<'EOF'\n«swordfish»\nEOF\nls",
    "cat <<EOF | gh auth login --with-token\n«swordfish»\nEOF",
    "echo -n '«swordfish»' | sudo -S apt-get update",
    "echo «swordfish» | npx wrangler secret put SIGNING",
    'echo "$TOKEN" | docker login -u ci --password-stdin; echo done',
    "echo starting; cat token | docker login -u ci --password-stdin",
]
STORING = [
    "gh secret set DEPLOY --body «swordfish» --repo acme/shop",
    "gh secret set DEPLOY -R acme/shop -b '«two words»'",
    "kubectl -n prod create secret generic db --from-literal=user=«ann» --from-literal dsn=«swordfish»",
    "az keyvault secret set --vault-name shop \\\n  --name db --value=«swordfish» && echo ok",
    "aws ssm put-parameter --name /prod/db --type SecureString --value «swordfish»",
    "fly secrets set DSN=«swordfish» -a shop",
    'dotnet user-secrets set Db:Login "«swordfish»"',
    "pulumi config set dsn «swordfish» --secret",
    "vault kv put -mount=kv shop/db dsn=«swordfish»",
    "gh secret set DEPLOY < value.txt; gh secret list; echo the secret set by the user",
]
FILES_IN_TEXT = [
    "echo 'DSN=«sw0rdfish»' >> .env",
    "cat > config/.env.local <<EOF\n# Local\nPORT=3000\nSALT=«n4cl!»\nEOF",
    "printf «swordfish» | tee ~/.vault-token",
    "*** Begin Patch\n*** Update File: .env\n@@\n-«swordfish»\n+«bluefish»\n*** Add File: a\n+b\n*** End Patch",
    "--- a/.env\n+++ b/.env\n@@ -1 +1 @@\n-DSN=«pg-old-1»\n+DSN=«pg-new-1»\n",
    "echo .env >> .gitignore; echo SALT=change-me-1 > .env.example",
]
PAIRS = [
    f"mc alias set s3 https://s3.example «{AWS_ID}» «{AWS_SECRET}» --api S3v4",
    f"User,Id,Other\nci,«{AWS_ID}»,«{AWS_SECRET}»\n",
    f"connect('«{AWS_SECRET}»', '«{AWS_ID}»')",
    f"«{AWS_ID}»:«{AWS_SECRET}» at 3f786850e387550fdab836ed7e6dc881de23001b",
    f"ossutil config -i «LTAI{RUN[:20]}» -x «{RUN}»",
    f"twilio AC{'0a' * 16} «{'9f' * 16}»",
]
PREFIXED = [
    f"use «{prefix}{RUN * 3}» here" for prefix in ("fw_", "nvapi-", "vck_", "lsv2_pt_", "napi_", "tvly-", "rnd_")
]
LANGUAGES = [
    '{"пароль":"«swordfish»","имя":"ann"}',
    "Passwort: «sw0rdfish»",
    "CONTRASEÑA=«swordfish» make",
    "数据库密码\uff1a«sw0rdfish»",
    "mot_de_passe = '«swordfish»'",
    "db_senha: «sw0rdfish»\ndesenhar: circulo9",
    "パスワード=«sw0rdfish»",
]
IDENTIFIERS = ['press({"key": "user:42:cart"})', "curl 'x.example/?page_token=CiAKGjBpNDd2'", "get --secret-id prod/db"]


def written_and_masked(marked):
    return re.sub("[«»]", "", marked), re.sub("«.*?»", REDACTED, marked)


@pytest.mark.parametrize(
    "marked", DIFFS + INPUTS + STORING + FILES_IN_TEXT + PAIRS + PREFIXED + LANGUAGES + IDENTIFIERS
)
def test_the_secret_goes_and_the_text_around_it_stays(marked):
    written, masked = written_and_masked(marked)
    assert Redactor().text(written) == masked


@pytest.mark.parametrize(
    "marked",
    [
        {"file_path": "/p/.env", "old_string": "«swordfish»", "new_string": "«bluefish»", "replace_all": False},
        {"path": "C:\\p\\.env.production", "edits": [{"oldText": "«abc»", "newText": "DSN=«x-1»\nDEBUG=true"}]},
        {"file_path": "~/.aws/credentials", "content": "[default]\nregion = «eu-west-1»\n# note\n"},
        {"filePath": "secrets/db.txt", "content": "«c3dvcmRmaXNo==»\n", "explanation": "Store it"},
        {"path": ".pgpass", "file_text": "«db:5432:shop:ann:swordfish»"},
        {"file_path": "secrets.json", "content": '{\n  "dsn": "«pg-1»",\n  "port": 5432\n}'},
        {"file_path": ".env.example", "content": "DSN=change-me-1"},
        {"file_path": "src/secrets.py", "content": "import os"},
        {"args": [f"«{AWS_ID}»", f"«{AWS_SECRET}»"], "row": {"b": f"«{AWS_SECRET}»", "a": f"«{AWS_ID}»"}},
        {"args": ["gh", "secret", "set", "DEPLOY", "--body", "«two words»"]},
        {"비밀번호": "«a»", "كلمة_المرور": "«b»", "Hasło": "«c»", "wachtwoord": "«d»", "секретарь": "ann"},
    ],
)
def test_arguments_are_masked_by_what_stands_beside_them(marked):
    written, masked = map(json.loads, written_and_masked(json.dumps(marked, ensure_ascii=False)))
    assert Redactor().begin().value(written) == masked


async def test_a_projects_env_files_teach_their_secrets_and_cannot_hide_a_command(project):
    shop = repository(project.folder / "shop")
    (shop / "apps/web").mkdir(parents=True)
    lines = ["\ufeffSIGNING_KEY='k9Xw2$Qp7&Lm4'", "DB_PASSWORD=postgres", "BUILD=b7Yt3Nc8Zq", "A_TOKEN=rm -r s3r1c9"]
    lines += [
        "B_TOKEN=z1y2x3w4;reboot",
        "C_TOKEN=./run9x8y7z.sh",
        "D_TOKEN=h0s1t2a3.example",
        "URL=pg://a:u7Hs2Kd9Wq@db/x",
    ]
    (shop / ".env").write_text("\r\n".join(lines))
    (shop / "apps/web/.env.local").write_text("export SESSION_SECRET=m4Pz8Rb2Vx # note\n")
    (shop / ".env.example").write_text("API_KEY=ex4mpl3v4lu3\n")
    marked = "try '«k9Xw2$Qp7&Lm4»' «m4Pz8Rb2Vx» «u7Hs2Kd9Wq» postgres b7Yt3Nc8Zq ex4mpl3v4lu3; rm -r s3r1c9; "
    written, masked = written_and_masked(marked + "«z1y2x3w4»;reboot; ./run9x8y7z.sh h0s1t2a3.example")
    project.configure()
    async with project.hooks(deliver=False) as hooks:
        await fire(hooks, shell(written, cwd=str(shop)))
        (shop / ".env.test").write_text("NEW_TOKEN=t5Gd1Xs6Jn\n")
        await fire(hooks, shell("try t5Gd1Xs6Jn", cwd=str(shop)))
    commands = [each["data"]["arguments"]["command"] for each in await project.json("events", "--type", "tool_call")]
    assert sorted(commands) == [masked, f"try {REDACTED}"]
