"""Checks that each link in the manual leads somewhere, and that the README lists every page."""

import re
import sys
from pathlib import Path

from manual import FENCE, ROOT, markdown_pages


def anchors(path):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", path.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def faults():
    for name, text in markdown_pages():
        prose = re.sub("`[^`]*`", "", FENCE.sub("", text))
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
            file, _, anchor = link.partition("#")
            target = ROOT / (Path(name).parent / file if file else name)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                yield f"{name}: error: the link to '{link}' leads nowhere"
        if name.startswith("docs/") and f"({name})" not in (ROOT / "README.md").read_text():
            yield f"README.md: error: '{name}' is not listed"


sys.exit("\n".join(faults()) or None)
