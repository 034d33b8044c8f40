"""Numbers as the report sets them."""

import re

from markupsafe import Markup

from lowtune.reports import wording

MISSING = "\N{EN DASH}"
TIMES = "\N{MULTIPLICATION SIGN}"
PREFIXES = ((1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))


def duration(microseconds: float | None) -> str:
    if microseconds is None:
        return MISSING
    size = abs(microseconds)
    scale, unit = (1e6, "s") if size >= 1e6 else (1e3, "ms") if size >= 1e3 else (1, "µs")
    return f"{microseconds / scale:,.{2 if size < 10 * scale else 1}f} {unit}"


def energy(joules: float | None) -> str:
    return MISSING if joules is None else typeset(wording.energy(joules))


def factor(ratio: float | None, digits: int = 2) -> str:
    return MISSING if ratio is None else f"{ratio:.{digits}f}{TIMES}"


def prefixed(amount: float, unit: str) -> str:
    scale, prefix = next((each for each in PREFIXES if amount >= each[0] * 0.9995), (1, ""))
    return f"{amount / scale:.3g} {prefix}{unit}"


def plain(value: object) -> str:
    if value is None:
        return MISSING
    return f"{value:,}" if type(value) is int else f"{value:.4g}" if isinstance(value, float) else str(value)


def typeset(sentence: str) -> str:
    """One of lowtune's own sentences, with the signs that a terminal does without."""
    sentence = re.sub(r"(?<=\d )u(?=[sJ]\b)", "µ", sentence)
    return re.sub(r"(?<=\d)x\b", TIMES, sentence).replace(" -> ", " → ").replace(" +/- ", " ± ")


def with_code(sentence: str) -> Markup:
    """What stands between backticks is set as code. All of it stays text."""
    parts = enumerate(re.split(r"`([^`]*)`", sentence))
    return Markup().join(Markup("<code>{}</code>").format(part) if number % 2 else part for number, part in parts)


def capitalised(sentence: str) -> str:
    return sentence[:1].upper() + sentence[1:]
