"""An NVIDIA card, through NVML."""

import contextlib
from collections.abc import Callable
from typing import Any

import pynvml

from lowtune.profiles.records import Telemetry
from lowtune.profiles.telemetry.card import NoTelemetry

# NVML's other reasons, such as idleness and clocks that the user has set, are no throttling.
CAUSES = {
    "power": pynvml.nvmlClocksEventReasonSwPowerCap,
    "power supply": pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown,
    "temperature": pynvml.nvmlClocksEventReasonSwThermalSlowdown | pynvml.nvmlClocksEventReasonHwThermalSlowdown,
    "hardware protection": pynvml.nvmlClocksEventReasonHwSlowdown,
    "a linked GPU": pynvml.nvmlClocksEventReasonSyncBoost,
}


class NvidiaCard:
    def __init__(self, uuid: str, pci_address: str) -> None:
        self._handle = _find_handle(uuid, pci_address)
        self._max_clock_mhz = self._ask(pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_SM)
        self._power_limit_watts = _from_thousandths(self._ask(pynvml.nvmlDeviceGetEnforcedPowerLimit))

    def sample(self) -> Telemetry:
        reasons = self._ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons)
        if reasons is None:
            # Its name in drivers before 535.
            reasons = self._ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons) or 0
        return Telemetry(
            clock_mhz=self._ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM),
            max_clock_mhz=self._max_clock_mhz,
            memory_clock_mhz=self._ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_MEM),
            power_watts=self.watts(),
            power_limit_watts=self._power_limit_watts,
            temperature_c=self._ask(pynvml.nvmlDeviceGetTemperature, pynvml.NVML_TEMPERATURE_GPU),
            throttling=[cause for cause, bits in CAUSES.items() if reasons & bits],
        )

    def watts(self) -> float | None:
        fields = self._ask(pynvml.nvmlDeviceGetFieldValues, [pynvml.NVML_FI_DEV_POWER_INSTANT])
        if fields is not None and fields[0].nvmlReturn == pynvml.NVML_SUCCESS:
            return _from_thousandths(fields[0].value.uiVal)
        # Second choice: on recent cards this is a mean over the last second.
        return _from_thousandths(self._ask(pynvml.nvmlDeviceGetPowerUsage))

    def joules(self) -> float | None:
        return _from_thousandths(self._ask(pynvml.nvmlDeviceGetTotalEnergyConsumption))

    def process_ids(self) -> list[int] | None:
        processes = self._ask(pynvml.nvmlDeviceGetComputeRunningProcesses)
        return None if processes is None else [process.pid for process in processes]

    def _ask(self, query: Callable[..., Any], *args: object) -> Any:
        try:
            return query(self._handle, *args)
        except pynvml.NVMLError:
            return None


def _find_handle(uuid: str, pci_address: str) -> Any:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise NoTelemetry(
            f"no telemetry: NVML does not start ({error}). It needs the running driver's libnvidia-ml.so.1; "
            "in a container, add `utility` to NVIDIA_DRIVER_CAPABILITIES"
        ) from None
    with contextlib.suppress(pynvml.NVMLError):
        return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
    try:
        # A MIG instance has a UUID of its own, and its card has the sensors.
        return pynvml.nvmlDeviceGetHandleByPciBusId(f"{pci_address}.0")
    except pynvml.NVMLError as error:
        raise NoTelemetry(
            f"no telemetry: NVML has no card at {pci_address} ({error}); check that `nvidia-smi -L` lists it"
        ) from None


def _from_thousandths(value: int | None) -> float | None:
    return None if value is None else value / 1000
