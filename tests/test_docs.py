import json
import re
import runpy

import jsonc
import jsonschema
import pytest

from mcp_hooks.config.models.rules import read_rules
from tests.support.project import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_generated_references_are_current():
    files = runpy.run_path(ROOT / "docs/generate.py")["files"]()
    assert [path.name for path, text in files.items() if path.read_text("utf-8") != text] == [], "run `make docs`"


@pytest.mark.parametrize("document", PAGES, ids=lambda document: document.name)
def test_links_lead_somewhere_and_configs_fit_the_schema(document):
    text, schema = document.read_text("utf-8"), json.loads((ROOT / "docs/config.schema.json").read_text())
    for target, anchor in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", text):
        assert (document.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (document.parent / target).read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
    for block in re.findall(r"```jsonc?\n(.*?)```", text, re.DOTALL):
        entries = jsonc.loads(f"[{block}]")
        if entries[0].keys() & {"action", "limit", "hook"}:
            read_rules(entries)
        else:
            jsonschema.validate(*entries, schema)
