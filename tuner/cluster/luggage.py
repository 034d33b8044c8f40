"""The files that go to a node, which shares no file system with the coordinator."""

import hashlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from lowtune.cluster.host import CAPTURES

CHUNK_BYTES = 2**23


@dataclass(frozen=True)
class Luggage:
    # Of the capture or the Python file, on the node.
    place: str
    # Each file's place there, and its path here.
    files: tuple[tuple[str, Path], ...]

    @classmethod
    def of(cls, path: Path) -> Self:
        name = hashlib.sha256(bytes(path)).hexdigest()[:16]
        if path.is_dir():
            place = f"{CAPTURES}/{name}"
            return cls(place, tuple((f"{place}/{each.name}", each) for each in path.iterdir() if each.is_file()))
        files = [path, *_imported_from(path.parent)]
        return cls(
            f"code/{name}/{path.name}", tuple((f"code/{name}/{each.relative_to(path.parent)}", each) for each in files)
        )

    def chunks(self) -> Iterator[tuple[str, int, bytes]]:
        """Each piece's file, offset and content."""
        for place, path in self.files:
            with path.open("rb") as file:
                for offset in range(0, path.stat().st_size or 1, CHUNK_BYTES):
                    yield place, offset, file.read(CHUNK_BYTES)


def _imported_from(folder: Path) -> list[Path]:
    """The user's file has been run here, so the neighbours that it imports are among the modules."""
    found = []
    for name, module in [*sys.modules.items()]:
        stem = f"{folder}/{name.replace('.', '/')}"
        if (file := getattr(module, "__dict__", {}).get("__file__")) in (f"{stem}.py", f"{stem}/__init__.py"):
            found.append(Path(file))
    return found
