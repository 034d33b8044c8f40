"""Lines up two sequences.

difflib takes minutes over assembly, where a few lines repeat thousands of times. This is the bit-parallel longest
common subsequence, whose time and memory depend only on the lengths.
"""

from collections import defaultdict
from collections.abc import Sequence

# The places of one item in both sequences, or in only one.
Step = tuple[int | None, int | None]


def align(old: Sequence[str], new: Sequence[str]) -> list[Step]:
    """In order. Between two matches, what only `old` has comes first."""
    # Both are read backwards, so that the walk through the table runs forwards and matches early.
    places: dict[str, int] = defaultdict(int)
    for place, item in enumerate(reversed(old)):
        places[item] |= 1 << place
    rows = [everything := (1 << len(old)) - 1]
    for item in reversed(new):
        matched = rows[-1] & places.get(item, 0)
        rows.append(((rows[-1] + matched) | (rows[-1] - matched)) & everything)

    steps: list[Step] = []
    left = right = 0
    while left < len(old) or right < len(new):
        if left < len(old) and right < len(new) and old[left] == new[right]:
            steps.append((left, right))
            left, right = left + 1, right + 1
        elif left < len(old) and rows[len(new) - right] >> (len(old) - left - 1) & 1:
            steps.append((left, None))
            left += 1
        else:
            steps.append((None, right))
            right += 1
    return steps
