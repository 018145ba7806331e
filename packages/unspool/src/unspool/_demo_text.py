"""Reads the text that the demo learns from, however it was saved."""

import codecs
import re
import unicodedata

from unspool._files import as_path, file_errors
from unspool_ir import FormatError

MOST_BYTES = 16_000_000
FEWEST_CHARACTERS = 200

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_COLOURS = re.compile("\x1b\\[[0-9;]*[A-Za-z]")
_CONTROLS = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufeff]")
_TOLERATED_CONTROLS = 0.02


def read_text(path: str | None) -> str:
    """The text of a file, with plain line ends and no control codes; for None, Python's manual."""
    if path is None:
        from pydoc_data.topics import topics

        paragraphs = (part for topic in topics.values() for part in topic.split("\n\n"))
        return "\n\n".join(dict.fromkeys(paragraphs))  # Many topics repeat others.
    file = as_path(path)
    with file_errors("read", file), file.open("rb") as stream:
        content = stream.read(MOST_BYTES)
    decoded = _COLOURS.sub("", _decoded(content).rstrip("\0"))
    text, controls = _CONTROLS.subn("", re.sub("\r+\n|\r", "\n", decoded))
    if controls > max(1, _TOLERATED_CONTROLS * len(decoded)) or (content and not any(content)):
        raise FormatError(f"{file} is a binary file. The demo needs plain text")
    if not text.strip():
        raise FormatError(f"{file} is empty. The demo needs some text to learn from")
    if len(text) < FEWEST_CHARACTERS:
        raise FormatError(
            f"{file} has {len(text)} characters. The demo needs at least {FEWEST_CHARACTERS}"
        )
    return unicodedata.normalize("NFC", text)


def _decoded(content: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if content.startswith(mark):
            return content.decode(encoding, "replace")
    even, odd = (content[start::2].count(0) for start in (0, 1))
    if max(even, odd) > len(content) / 4 and min(even, odd) < len(content) / 100:
        return content.decode("utf-16-le" if odd > even else "utf-16-be", "replace")
    text = content.decode("utf-8", "replace")
    damaged = text.count("\ufffd")
    beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
    # Bytes of another encoding almost never form valid UTF-8 by chance.
    return text if 2 * damaged <= beyond_ascii else content.decode("cp1252", "replace")
