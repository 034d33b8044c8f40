"""The `amdsmi` package, after the Python source of its release 7.0.2. It has no function that changes a setting."""

import enum
import sys
from dataclasses import dataclass, field

RESIDENCIES = [f"{limit}_residency_acc" for limit in ("prochot", "ppt", "socket_thm", "vr_thm", "hbm_thm")]


def mi300x_metrics():
    return {
        "temperature_edge": "N/A",
        "temperature_hotspot": 72,
        "average_socket_power": "N/A",
        "current_socket_power": 640,
        "current_gfxclk": 1900,
        "current_gfxclks": [1900, 1950, 1950, 1950, 1950, 2000, "N/A", "N/A"],
        "current_uclk": 1300,
        "throttle_status": "N/A",
        **dict.fromkeys(RESIDENCIES, 5000),
    }


@dataclass
class Processor:
    """A card, or one of its partitions. None makes a query unsupported."""

    bus: int
    partition: int = 0
    metrics: dict | None = field(default_factory=mi300x_metrics)
    max_mhz: int | str | None = 2100
    cap_microwatts: int | None = 750_000_000
    energy_ticks: int | None = 2_000_000
    vram_by_pid: dict | None = field(default_factory=dict)


class AmdSmi:
    class AmdSmiException(Exception):
        pass

    AmdSmiClkType = enum.IntEnum("AmdSmiClkType", {"GFX": 0, "MEM": 4})

    def __init__(self, processors, has_driver=True):
        self._processors, self._has_driver, self._is_started = processors, has_driver, False

    def amdsmi_init(self):
        if not self._has_driver:
            raise self.AmdSmiException("Error code:\n\t34 | AMDSMI_STATUS_DRIVER_NOT_LOADED - Driver not loaded")
        self._is_started = True

    def amdsmi_get_processor_handles(self):
        """All of them, whatever *_VISIBLE_DEVICES says."""
        return self._supported(self._processors if self._is_started else None)

    def amdsmi_get_gpu_device_bdf(self, handle):
        return f"0000:{handle.bus:02x}:00.{handle.partition}"

    def amdsmi_get_gpu_metrics_info(self, handle):
        return dict(self._supported(handle.metrics))

    def amdsmi_get_clock_info(self, handle, kind):
        return {"max_clk": self._supported(handle.max_mhz) if kind is self.AmdSmiClkType.GFX else 1300}

    def amdsmi_get_power_cap_info(self, handle):
        return {"power_cap": self._supported(handle.cap_microwatts)}

    def amdsmi_get_energy_count(self, handle):
        return {"energy_accumulator": self._supported(handle.energy_ticks), "counter_resolution": 15.3, "timestamp": 1}

    def amdsmi_get_gpu_process_list(self, handle):
        return [
            {"name": "N/A", "pid": pid, "mem": size, "memory_usage": {"gtt_mem": 0, "cpu_mem": 0, "vram_mem": size}}
            for pid, size in self._supported(handle.vram_by_pid).items()
        ]

    def _supported(self, value):
        if value is None:
            raise self.AmdSmiException("Error code:\n\t2 | AMDSMI_STATUS_NOT_SUPPORTED - Feature not supported")
        return value


def install(monkeypatch, processors, **options):
    monkeypatch.setitem(sys.modules, "amdsmi", AmdSmi(processors, **options))
