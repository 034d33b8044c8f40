"""Standard output holds the answer alone; everything else goes to standard error."""

import json

from lowtune.progress import Terminal, warn

__all__ = ["Terminal", "print_json", "print_rows", "warn"]


def print_json(document: object) -> None:
    print(json.dumps(document, indent=1))


def print_rows(rows: dict[str, object], indent: str = "  ") -> None:
    width = max(map(len, rows), default=0)
    for name, value in rows.items():
        print(f"{indent}{name:<{width}}  {value}")
