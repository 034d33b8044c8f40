"""Copies of a capture's storages, each between guard bands."""

from collections.abc import Sequence

import torch

from lowtune.capture.store import STORAGE_ALIGNMENT, StorageInfo

GUARD_BYTES = 64 * 1024
GUARD_VALUE = 0x5A


class Buffers:
    """For each storage, one row of bytes per copy."""

    def __init__(self, storages: Sequence[StorageInfo], copies: int, device: str, guard: int = GUARD_BYTES) -> None:
        self.copies = copies
        self._spans = [slice(guard + info.misalignment, guard + info.misalignment + info.size) for info in storages]
        widths = [-(-(span.stop + guard) // STORAGE_ALIGNMENT) * STORAGE_ALIGNMENT for span in self._spans]
        self._rows = [torch.full((copies, width), GUARD_VALUE, dtype=torch.uint8, device=device) for width in widths]

    def storages(self, copy: int = 0) -> list[torch.Tensor]:
        return [rows[copy, span] for rows, span in zip(self._rows, self._spans, strict=True)]

    def fill(self, storage: int, content: torch.Tensor) -> None:
        """Puts the content in every copy."""
        copies = self._rows[storage][:, self._spans[storage]]
        # Copying is several times faster in wide elements.
        if content.numel() % 8 == 0 and copies.storage_offset() % 8 == 0 and content.storage_offset() % 8 == 0:
            copies, content = copies.view(torch.int64), content.view(torch.int64)
        copies.copy_(content)

    def breached(self) -> list[int]:
        """The storages whose guard bands were written to. The bands are mended."""
        numbers = []
        for number, (rows, span) in enumerate(zip(self._rows, self._spans, strict=True)):
            for band in (rows[:, : span.start], rows[:, span.stop :]):
                if (band != GUARD_VALUE).any():
                    numbers.append(number)
                    band.fill_(GUARD_VALUE)
        return numbers
