"""The places in which a secret can stand in arguments."""

import json

HIDING_PLACES = [
    lambda s: {"password": s},
    lambda s: {"a": [{"b": {"X-Api-Key": s}}]},
    lambda s: {"credentials": {"user": "u", "value": [s]}},
    lambda s: {"headers": [{"name": "Authorization", "value": s}]},
    lambda s: {"command": f"curl -H 'Authorization: Bearer {s}' localhost"},
    lambda s: {"command": f"curl -H 'authorization: Basic {s}' localhost"},
    lambda s: {"command": f"export DB_PASSWORD={s} && run"},
    lambda s: {"command": f'login --api-token "{s}" --verbose'},
    lambda s: {"argv": ["login", "--password", s]},
    lambda s: {"dsn": f"postgres://admin:{s}@db.internal/app"},
    lambda s: {"link": f"https://example.com/?page=2&access_token={s}&x=1"},
    lambda s: {"body": json.dumps({"outer": {"client_secret": s}})},
    lambda s: {"body": json.dumps(json.dumps({"secret": s}))},
    lambda s: {"log": f"sent {json.dumps({'cookies': {'sid': s}})} and more"},
    lambda s: {"log": f"sent {json.dumps([{'name': 'API_KEY', 'value': s}])}"},
    lambda s: {"log": f"got { ({'token': s})!r}"},
    lambda s: {"file": f"host: db\npassword: {s}\nport: 5432"},
    lambda s: {"file": f"İİİ Cookie: a=b; sid={s}"},
    lambda s: {"note": f"use ghp_{s} for now"},
    lambda s: {"note": f"line\\nsk-{s}"},
    lambda s: {"note": f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{s}"},
    lambda s: {"note": f"-----BEGIN RSA PRIVATE KEY-----\n{s}\n-----END RSA PRIVATE KEY-----"},
    lambda s: {f"sk-{s}": "as a key"},
    lambda s: {"headers": [["Authorization", f"Basic {s}"]]},
    lambda s: {"parameters": [{"ParameterKey": "DBPassword", "ParameterValue": s}]},
]
