"""The cards of one search. Each opens the launch by itself, so that no other waits for it."""

from collections import Counter
from collections.abc import Sequence

from lowtune.lowering.errors import LowtuneError
from lowtune.search.device import Device, drain
from lowtune.workers.process import MAX_LOSSES, Failure, Worker, is_loss


class Cards:
    def __init__(self, first: Device, workers: Sequence[Worker] = ()) -> None:
        self._devices = [first, *(first.on(worker) for worker in workers if worker is not first.worker)]
        self._is_alone = len(self._devices) == 1
        self._opening: dict[Worker, Device] = {}
        self._losses: Counter[Worker] = Counter()
        # Why cards were left out.
        self.notices: list[str] = []

    @property
    def workers(self) -> list[Worker]:
        return [device.worker for device in self._devices]

    def judge(self) -> Device:
        """The one card on which the finalists meet the baseline."""
        if self._is_alone:
            return self._devices[0]
        return next((each for each in self._devices if not each.worker.is_busy and each.is_open()), self._devices[0])

    def idle(self) -> list[Device]:
        """Those that can take a candidate now. The other idle ones begin to open the launch."""
        idle = [device for device in self._devices if not device.worker.is_busy]
        if self._is_alone:
            # Its `submit` opens the launch, and nothing could be measured meanwhile.
            return idle
        for device in idle:
            if not device.is_open() and device.worker.is_available:
                device.begin_opening()
                self._opening[device.worker] = device
        return [device for device in idle if not device.worker.is_busy and device.is_open()]

    def opened(self, worker: Worker) -> None:
        """Takes the answer of a worker that was not measuring."""
        if (device := self._opening.pop(worker, None)) is None:
            drain(worker)
            return
        outcome = device.finish_opening()
        self._losses[worker] = self._losses[worker] + 1 if is_loss(outcome) else 0
        if not isinstance(outcome, Failure):
            device.baseline = outcome
        elif not 0 < self._losses[worker] < MAX_LOSSES:
            self._devices.remove(device)
            if not self._devices:
                raise LowtuneError(outcome.message)
            self.notices.append(f"a GPU was left out, since the launch did not open on it: {outcome.message}")
