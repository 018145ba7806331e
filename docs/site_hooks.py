"""What MkDocs and its reader of docstrings need, to make a whole API reference."""

import logging
import re
from pathlib import Path

import griffe

SURFACE = Path(__file__).parents[1] / "tests" / "surface.txt"
log = logging.getLogger("mkdocs.hooks")


class ExamplesAsCode(griffe.Extension):
    """Griffe takes `>>>` for code only under the heading "Examples", and otherwise for a quote."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)


def on_page_content(html, page, **_):
    """Warns of each public function or class that the reference lacks."""
    if page.file.src_uri != "api.md":
        return
    anchors = set(re.findall(r'id="([\w.]+)"', html))
    for line in SURFACE.read_text().splitlines():
        name = re.match(r"[\w.]+", line)[0]
        is_member = any(part[0].isupper() for part in name.split(".")[:-1])
        if not is_member and " is " not in line and name not in anchors:
            log.warning("the API reference lacks %s", name)
