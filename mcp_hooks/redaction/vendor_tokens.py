"""Finds the tokens that say what they are, most of them by a vendor's prefix."""

import re
import string
from collections.abc import Iterable
from itertools import groupby

# The fewest characters that follow each prefix.
PREFIXES = {
    prefix: shortest
    for shortest, prefixes in {
        8: "xoxa- xoxb- xoxe- xoxe. xoxo- xoxp- xoxr- xoxs- xapp-",
        10: "sk_live_ sk_test_ sk_prod_ rk_live_ rk_test_ rk_prod_",
        12: "FLWSECK- FLWSECK_TEST- FLWPUBK- FLWPUBK_TEST-",
        16: "whsec_ sm_aat_ sm_pat_ sm_sat_",
        20: "sk- ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ ya29. GOCSPX- GR1348941 sq0atp- sq0csp- hvs. hvb. hvr. "
        "glpat- glcbt- gldt- glffct- glft- glimt- glagent- gloas- glptt- glrt- glsoat- bedrock-api-key- lin_api_ ntn_ "
        "AIK_CI_ AIK_SECRET_ polar_at_ polar_oat_ polar_pat_ vtwn_ persona_production_ samsara_api_ ucat_",
        30: "AIza shpat_ shpca_ shppa_ shpss_ dop_v1_ doo_v1_ dor_v1_ p8e- ops_eyJ AGE-SECRET-KEY-1 CLOJARS_ clojars_ "
        "dp.pt. dp.st. dp.sa. dp.ct. duffel_test_ duffel_live_ dt0c01. fo1_ fm1a_ fm1r_ fm2_ fio-u- glc_ glsa_ "
        "HRKU- s-s4t2ud- s-s4t2af- sha256~ pplx- pscale_tkn_ pscale_oauth_ pscale_pw_ PMAK- pnu_ rdme_ tk-us- "
        "xkeysib- sntrys_ sntryu_ shippo_live_ shippo_test_ sgp_ lin_oauth_ dckr_pat_ sb_secret_ tskey- ATATT "
        "apify_api_ bkua_ bkaa_ bkaj_ bkar_ bkct_ bkps_ bkpt_ CCIPAT_ CCDB1_ figd_ lsv2_pt_ lsv2_sk_ mdb_sa_sk_ nvapi- "
        "pcsk_ phx_ pina_ ramp_sec_ tgp_v1_ tvly- wandb_v1_ waka_ zpka_ SWMTKN-1- SWMKEY-1- xoxc- xoxd- dvc_server_ "
        "mercury_production_ mergify_application_key_ pdl_live_apikey_ pdl_sdbx_apikey_ os_v2_app_ os_v2_org_",
        40: "ZXlK eyJrIjoi AKCp EZAK EZTK",
        50: "pypi- SG. cmVmd essu_ vca_ vci_ vck_ vcp_ vcr_ jina_",
        100: "ABSK EAAM EAAC",
    }.items()
    for prefix in prefixes.split()
}
# These prefixes also begin ordinary names, so an unbroken run of this many letters and digits must follow.
PREFIXES_OF_RUNS = {
    prefix: shortest
    for shortest, prefixes in {
        20: "LTAI fw_ unkey_ NRAK- NRII- rnd_",
        26: "API-",
        30: "npm_ hf_ gsk_ api_org_ ico- pul- rubygems_ xai- r8_ sbp_ "
        "csk- csa_ ddp_ ddo_ cog_ e2b_ fc- ion_ rpa_ tss_ rootly_",
        60: "napi_ apk_ apk_user_",
    }.items()
    for prefix in prefixes.split()
}
# Tokens whose prefix says too little, or whose mark is not at the start.
_SHAPES = [
    r"(?:AKIA|ASIA|ABIA|ACCA|A3T[A-Z0-9])[A-Z0-9]{16}\b",  # AWS
    r"A3-(?:[A-Z0-9]{5,11}+-){4,5}[A-Z0-9]{5}",  # 1Password
    r"ey(?:J[\w-]{6,4096}+\.[\w-]{2,}+|[A-Za-z0-9]{17,4096}+\.ey[\w/-]++)\.[\w/-]*+",  # JWT
    r"(?:dapi|SK)[0-9a-fA-F]{32}(?:-\d)?\b",  # Databricks and Twilio
    r"EAAA(?!AAA)[\w-]{22,60}+(?![\w/+=-])",  # Square
    r"4b1d(?![0-9a-f]{38})[A-Za-z0-9]{38}\b",  # ClickHouse
    r"pat\w{14}\.[0-9a-f]{64}",  # Airtable
    r"[ps]at\.[\w-]{22}\.\w{24}\.\w{20,}",  # Harness
    r"v1\.0-[0-9a-f]{24}-[0-9a-f]{100,}",  # Cloudflare
    r"s\.(?![A-Za-z][a-z]++(?:[A-Z][a-z]{2,}+)*+\b)[A-Za-z0-9]{24}\b",  # Vault's older tokens
    r"(?:sc|ext|scauth|authress)_\w{5,30}+\.\w{4,6}+\.acc[\w-]{11,33}+\.[\w+/=-]{30,}",  # Authress
    r"\w{14}\.atlasv1\.[\w=-]{50,}",  # Terraform
    r"[\w~.]{3}\dQ~[\w~.-]{30,}",  # Microsoft Entra
    r"\d{15,16}[|%][\w-]{27,}",  # Facebook
    r"\w{6}_[A-Za-z0-9]{29}_mmk",  # MaxMind
]


def any_of(words: Iterable[str]) -> str:
    """Grouping the words by first letter spares the engine a try of each in turn. The longest word that fits wins."""
    branches = []
    for letter, group in groupby(sorted(words, reverse=True), key=lambda word: word[0]):
        endings = "|".join(re.escape(word[1:]) for word in group)
        branches.append(f"{re.escape(letter)}(?:{endings})")
    return "|".join(branches)


# A token does not start inside a word, so the search steps over whole words and escapes such as %20.
_SKIPPED = r"(?>%[0-9A-F]{2}|[A-Za-z0-9]++[_.]?|.)*?"
_BODY = r"[\w+/=.-]"
_PREFIX = any_of([*PREFIXES, *PREFIXES_OF_RUNS])
_TOKEN = re.compile(rf"{_SKIPPED}(?P<token>(?P<prefix>{_PREFIX})|{'|'.join(_SHAPES)})", re.ASCII)
_REST = re.compile(rf"{_BODY}*[\w+/=-]", re.ASCII)
_UNBROKEN = re.compile(r"[A-Za-z0-9]*+")
_ORDINARY_NAME = re.compile(r"(?:[a-z]{1,14}+(?:[_./-]|\Z)){3,}+")

_LONGEST_NAME = 200
_SHORTEST_TOKEN = 13
_ALPHABET = (string.ascii_letters + string.digits + "_+/=.~|%-").encode()
_MARK_ALPHABET = bytes(ord("x") if byte in _ALPHABET else ord(" ") for byte in range(256))
_LONG_RUN = b"x" * _SHORTEST_TOKEN
_LOWER_CASE_NAME = re.compile(r"(?:[a-z]{0,14}+[_./=-]){0,20}+[a-z]{0,7}")


def find_tokens(text: str) -> list[tuple[int, int]]:
    """Only a long run of a token's characters can hold a token, and a search of bytes finds such runs quickly."""
    spans: list[tuple[int, int]] = []
    if len(text) < _SHORTEST_TOKEN:
        return spans
    marks = text.encode("ascii", "replace").translate(_MARK_ALPHABET) + b" "
    end = 0
    while (start := marks.find(_LONG_RUN, end)) >= 0:
        end = marks.find(b" ", start)
        if text.startswith(("\\n", "\\r", "\\t"), max(start - 1, 0)):
            spans += _tokens_in_run(text, start + 1, end)
        if not _LOWER_CASE_NAME.fullmatch(text, start, end):
            spans += _tokens_in_run(text, start, end)
    return spans


def _tokens_in_run(text: str, position: int, end: int) -> list[tuple[int, int]]:
    spans = []
    while token := _TOKEN.match(text, position, end):
        position = token.end()
        prefix = token["prefix"]
        if prefix is None:
            spans.append(token.span("token"))
            continue
        rest = (_REST if prefix in PREFIXES else _UNBROKEN).match(text, position, end)
        if not rest or len(rest[0]) < (PREFIXES.get(prefix) or PREFIXES_OF_RUNS[prefix]):
            continue
        if len(rest[0]) > _LONGEST_NAME or not _ORDINARY_NAME.fullmatch(rest[0]):
            spans.append((token.start("token"), rest.end()))
            position = rest.end()
    return spans
