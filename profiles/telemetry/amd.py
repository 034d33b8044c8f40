"""An AMD card, through AMD SMI."""

import contextlib
import importlib
import io
import statistics
import sys
from collections.abc import Callable
from typing import Any

from lowtune.profiles.records import Telemetry
from lowtune.profiles.rocm import own_rocms, torch_release
from lowtune.profiles.telemetry.card import AMDSMI_MISMATCH, NoTelemetry

# Each counts the time for which one limit held the clocks down. `amdsmi_get_violation_status` would block for 0.1 s.
CAUSES = {
    "ppt_residency_acc": "power",
    "socket_thm_residency_acc": "temperature",
    "hbm_thm_residency_acc": "memory temperature",
    "vr_thm_residency_acc": "regulator temperature",
    "prochot_residency_acc": "hardware protection",
}
# A process that has merely started HIP may be listed on every card, with next to no memory.
IN_USE_BYTES = 32 * 2**20


class AmdCard:
    def __init__(self, pci_address: str) -> None:
        self._smi = smi = _start_library()
        self._partitions = _find_partitions(smi, pci_address)
        self._max_clock_mhz = _number(self._ask(smi.amdsmi_get_clock_info, smi.AmdSmiClkType.GFX), "max_clk")
        microwatts = _number(self._ask(smi.amdsmi_get_power_cap_info), "power_cap")
        self._power_limit_watts = microwatts / 1e6 if microwatts else None
        self._residencies: dict[str, float] = {}

    def sample(self) -> Telemetry:
        metrics = self._ask(self._smi.amdsmi_get_gpu_metrics_info)
        before = self._residencies
        self._residencies = {key: count for key in CAUSES if (count := _number(metrics, key)) is not None}
        chiplet_clocks = [clock for clock in metrics.get("current_gfxclks", ()) if isinstance(clock, int)]
        return Telemetry(
            clock_mhz=statistics.median(chiplet_clocks) if chiplet_clocks else _number(metrics, "current_gfxclk"),
            max_clock_mhz=self._max_clock_mhz,
            memory_clock_mhz=_number(metrics, "current_uclk"),
            power_watts=_watts(metrics),
            power_limit_watts=self._power_limit_watts,
            temperature_c=_number(metrics, "temperature_hotspot"),
            throttling=[CAUSES[key] for key, count in self._residencies.items() if count > before.get(key, count)],
        )

    def watts(self) -> float | None:
        return _watts(self._ask(self._smi.amdsmi_get_gpu_metrics_info))

    def joules(self) -> float | None:
        counter = self._ask(self._smi.amdsmi_get_energy_count)
        ticks, microjoules = _number(counter, "energy_accumulator"), _number(counter, "counter_resolution")
        return ticks * microjoules / 1e6 if ticks and microjoules else None

    def process_ids(self) -> list[int] | None:
        """Those of every partition, since all share the card's power and memory."""
        try:
            processes = [each for handle in self._partitions for each in self._smi.amdsmi_get_gpu_process_list(handle)]
        except self._smi.AmdSmiException:
            return None
        return sorted(
            {each["pid"] for each in processes if (_number(each["memory_usage"], "vram_mem") or 0) >= IN_USE_BYTES}
        )

    def _ask(self, query: Callable[..., dict[str, Any]], *args: object) -> dict[str, Any]:
        try:
            return query(self._partitions[0], *args)
        except self._smi.AmdSmiException:
            return {}


def _import_library() -> Any:
    """ROCm ships the package without installing it. One that is installed goes first, since torch has loaded it."""
    before = sys.path
    sys.path = [*before, *(str(root / "share" / "amd_smi") for root in own_rocms())]
    try:
        # Without ROCm's library the import prints advice, which would spoil `--json`, and raises KeyError.
        with contextlib.redirect_stdout(io.StringIO()):
            return importlib.import_module("amdsmi")
    finally:
        sys.path = before


def _start_library() -> Any:
    try:
        smi = _import_library()
    except ImportError:
        raise NoTelemetry(
            f"no telemetry: there is no amdsmi of torch's ROCm {torch_release()}. Install that ROCm's amd-smi-lib, "
            "and set ROCM_PATH if it is not under /opt. The amdsmi on PyPI can break `import torch`"
        ) from None
    except (KeyError, OSError, AttributeError):
        raise NoTelemetry(f"no telemetry: {AMDSMI_MISMATCH}") from None
    try:
        smi.amdsmi_init()
    except smi.AmdSmiException as error:
        raise NoTelemetry(
            f"no telemetry: AMD SMI does not start ({' '.join(str(error).split())}). It needs the amdgpu driver, "
            "and a user in the groups `render` and `video`"
        ) from None
    return smi


def _find_partitions(smi: Any, pci_address: str) -> list[Any]:
    """AMD SMI gives a partition's number as the PCI function. The first has the card's sensors."""
    found = {}
    with contextlib.suppress(smi.AmdSmiException):
        for handle in smi.amdsmi_get_processor_handles():
            with contextlib.suppress(smi.AmdSmiException):
                address, _, function = smi.amdsmi_get_gpu_device_bdf(handle).partition(".")
                if address == pci_address:
                    found[function] = handle
    if not found:
        raise NoTelemetry(f"no telemetry: AMD SMI has no card at {pci_address}; check that `amd-smi list` shows it")
    return [found[function] for function in sorted(found)]


def _watts(metrics: dict[str, Any]) -> float | None:
    """MI300 has only the first, and earlier cards only the second."""
    return _number(metrics, "current_socket_power") or _number(metrics, "average_socket_power")


def _number(answer: dict[str, Any], key: str) -> float | None:
    """A field that the card lacks holds "N/A"."""
    value = answer.get(key)
    return value if isinstance(value, int | float) else None
