"""libnvidia-ml.so.1 as nvml.h describes it, to be put under the real nvidia-ml-py. Units are NVML's own."""

from dataclasses import dataclass, field

import pynvml

SUCCESS, NOT_SUPPORTED, NOT_FOUND, INSUFFICIENT_SIZE = 0, 3, 6, 7
CLOCK_SM, CLOCK_MEM, POWER_INSTANT = 1, 2, 186


@dataclass
class H100:
    """None makes a query unsupported."""

    uuid: str
    bus: int
    clocks: dict = field(default_factory=lambda: {CLOCK_SM: 1755, CLOCK_MEM: 2619})
    instant_milliwatts: int | None = 650_000
    mean_milliwatts: int | None = 400_000
    limit_milliwatts: int | None = 700_000
    millijoules: int | None = 123_456
    celsius: int | None = 61
    reasons: int | None = 0
    pids: list | None = field(default_factory=list)


def answer(pointer, value):
    if value is None:
        return NOT_SUPPORTED
    pointer._obj.value = value
    return SUCCESS


class Library:
    def __init__(self, cards, missing=(), start=SUCCESS):
        """`missing` names the functions that an older driver lacks."""
        self._cards, self._handles = cards, {}
        card = self._card
        functions = {
            "nvmlInitWithFlags": lambda flags: start,
            "nvmlDeviceGetHandleByUUID": lambda text, out: self._find(out, text, lambda it: f"GPU-{it.uuid}"),
            "nvmlDeviceGetHandleByPciBusId_v2": lambda text, out: self._find(
                out, text, lambda it: f"0000:{it.bus:02x}:00.0"
            ),
            "nvmlDeviceGetClockInfo": lambda it, kind, out: answer(out, card(it).clocks.get(kind.value)),
            "nvmlDeviceGetMaxClockInfo": lambda it, kind, out: answer(out, {CLOCK_SM: 1980}.get(kind.value)),
            "nvmlDeviceGetEnforcedPowerLimit": lambda it, out: answer(out, card(it).limit_milliwatts),
            "nvmlDeviceGetPowerUsage": lambda it, out: answer(out, card(it).mean_milliwatts),
            "nvmlDeviceGetTotalEnergyConsumption": lambda it, out: answer(out, card(it).millijoules),
            "nvmlDeviceGetTemperature": lambda it, sensor, out: answer(out, card(it).celsius),
            "nvmlDeviceGetCurrentClocksEventReasons": lambda it, out: answer(out, card(it).reasons),
            "nvmlDeviceGetCurrentClocksThrottleReasons": lambda it, out: answer(out, card(it).reasons),
            "nvmlDeviceGetFieldValues": self._field_values,
            "nvmlDeviceGetComputeRunningProcesses_v3": self._processes,
        }
        vars(self).update({name: function for name, function in functions.items() if name not in missing})

    def _card(self, handle):
        return self._handles[id(handle)][1]

    def _find(self, out, text, name_of):
        for card in self._cards:
            if name_of(card) == text.value.decode():
                self._handles[id(out._obj)] = out._obj, card
                return SUCCESS
        return NOT_FOUND

    def _field_values(self, handle, count, values):
        """The call succeeds even where a field fails."""
        for each in values._obj:
            milliwatts = self._card(handle).instant_milliwatts if each.fieldId == POWER_INSTANT else None
            each.nvmlReturn, each.value.uiVal = (NOT_SUPPORTED, 0) if milliwatts is None else (SUCCESS, milliwatts)
        return SUCCESS

    def _processes(self, handle, count, processes):
        if (pids := self._card(handle).pids) is None:
            return NOT_SUPPORTED
        room, count._obj.value = count._obj.value, len(pids)
        if room < len(pids):
            return INSUFFICIENT_SIZE
        for place, pid in enumerate(pids):
            processes[place].pid = pid
        return SUCCESS


def install(monkeypatch, cards, **options):
    monkeypatch.setattr(pynvml, "nvmlLib", Library(cards, **options))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
