"""Messages and tracebacks without what names a person or a machine. The record gets published."""

import getpass
import os
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path

_PACKAGE = Path(__file__).parents[2]
_FOLDERS = re.compile(r"(?<![\w.>])(?:/+[^\s/\"':]+)+/")
"""Those of an absolute path."""


def anonymous(text: str) -> str:
    """Paths keep their part within a package, or else only the file's name."""
    places = dict.fromkeys(sys.path, "<python>")
    places |= {os.path.expanduser("~"): "<home>", str(_PACKAGE): "ongrain"}
    for place in sorted(places, key=len, reverse=True):
        if os.path.isabs(place) and place != os.sep:
            text = re.sub(rf"(?<![\w.>]){re.escape(place)}(?![\w.-])", places[place], text)
    text = re.sub(r"<home>(?:/[^\s/\"':]+)+/", "<home>/.../", _FOLDERS.sub(".../", text))
    for name, role in _names().items():
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", role, text)
    return text


def _names() -> dict[str, str]:
    host = platform.node()
    names = dict.fromkeys((host, host.partition(".")[0]), "<host>")
    with suppress(KeyError, OSError):  # A container's user may have no name.
        names[getpass.getuser()] = "<user>"
    return {name: role for name, role in names.items() if name}
