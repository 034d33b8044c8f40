"""Tells presets from the other files in their folder, without parsing: either kind may be broken YAML."""

import re
from pathlib import Path

from lowtune.lowering.errors import InputError

# How `preset_path` ends a name.
_NAME = re.compile(r"[^.].*-[0-9a-f]{8}-.+-triton\d.*")
_TOP_LEVEL_KEY = re.compile(rb"""^(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?["']?(\w+)["']? *:""", re.MULTILINE)
_TELLING_KEYS = {b"format", b"kernel", b"source_hash", b"entries"}
_KEYS = _TELLING_KEYS | {b"gpu", b"arch", b"triton", b"ptxas"}
# A preset's first entry begins long before this.
_HEAD_BYTES = 2**16


def preset_files(folder: Path) -> list[Path]:
    """macOS leaves a `._NAME` beside each file that it copies, and Emacs a `.#NAME` beside one that it edits."""
    named = (file for file in sorted(folder.iterdir()) if file.suffix.lower() in (".yaml", ".yml"))
    # A link to nothing may have been a preset, so it gets its error.
    files = (file for file in named if not file.name.startswith(("._", ".#")) and (file.is_file() or not file.exists()))
    return [*filter(is_meant_as_preset, files)]


def is_meant_as_preset(path: Path) -> bool:
    """It has a preset's name, or an entry's keys, or mostly a preset's keys at its top level."""
    if _NAME.fullmatch(path.name):
        return True
    try:
        with path.open("rb") as file:
            # The keys are ASCII, which UTF-16 pads with zeros.
            head = file.read(_HEAD_BYTES).replace(b"\0", b"").lower()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    keys = set(_TOP_LEVEL_KEY.findall(head))
    has_entry = all(re.search(rb"""\b%s["']? *:""" % key, head) for key in (b"entries", b"match", b"evidence"))
    return has_entry or (not keys.isdisjoint(_TELLING_KEYS) and len(keys & _KEYS) > len(keys - _KEYS))
