"""Telemetry against stand-ins for NVML and AMD SMI."""

import os
import sys
import threading

import pytest
import torch

from lowtune.profiles import timing
from lowtune.profiles.records import Telemetry, flags
from lowtune.profiles.telemetry import watching
from lowtune.profiles.telemetry.card import NoTelemetry, other_processes
from lowtune.profiles.telemetry.watching import open_card, watch
from support.stand_ins import amd_smi, devices, nvml, rocm

GIB = 2**30
# Above any id that Linux hands out.
STRANGER = 2**23


@pytest.fixture(autouse=True)
def no_masks(monkeypatch):
    for vendor in ("CUDA", "HIP", "ROCR"):
        monkeypatch.delenv(f"{vendor}_VISIBLE_DEVICES", raising=False)


@pytest.fixture
def h100(monkeypatch):
    devices.install(monkeypatch, [devices.Device(0x4E, "abc")], is_amd=False)
    nvml.install(monkeypatch, [card := nvml.H100("abc", 0x4E)])
    return card


@pytest.fixture
def mi300x(monkeypatch):
    devices.install(monkeypatch, [devices.Device(0xC5)], is_amd=True)
    amd_smi.install(monkeypatch, [card := amd_smi.Processor(0xC5)])
    return card


def test_nvml_is_read_in_common_units(h100):
    card = open_card()
    assert card.sample() == Telemetry(
        clock_mhz=1755,
        max_clock_mhz=1980,
        memory_clock_mhz=2619,
        power_watts=650,
        power_limit_watts=700,
        temperature_c=61,
    )
    assert card.joules() == 123.456


def test_amd_smi_is_read_in_common_units(mi300x):
    card = open_card()
    assert card.sample() == Telemetry(
        clock_mhz=1950,
        max_clock_mhz=2100,
        memory_clock_mhz=1300,
        power_watts=640,
        power_limit_watts=750,
        temperature_c=72,
    )
    assert card.joules() == pytest.approx(30.6)


@pytest.mark.parametrize(
    ("reasons", "causes"),
    [
        (0x1 | 0x2 | 0x100, []),
        (0x4 | 0x2, ["power"]),
        (0x20, ["temperature"]),
        (0x40 | 0x8, ["temperature", "hardware protection"]),
        (0x80, ["power supply"]),
        (None, []),
    ],
)
def test_only_some_of_nvmls_reasons_are_throttling(h100, reasons, causes):
    h100.reasons = reasons
    assert open_card().sample().throttling == causes


def test_an_older_nvidia_driver_is_asked_in_its_own_way(h100, monkeypatch):
    nvml.install(monkeypatch, [h100], missing=["nvmlDeviceGetCurrentClocksEventReasons"])
    h100.reasons, h100.instant_milliwatts = 0x4, None
    sample = open_card().sample()
    assert (sample.throttling, sample.power_watts) == (["power"], 400)


def test_what_nvml_does_not_support_is_unknown(h100):
    h100.instant_milliwatts = h100.mean_milliwatts = h100.limit_milliwatts = h100.millijoules = h100.pids = None
    with watch(card := open_card()) as watched:
        h100.clocks = {}
    assert watched.telemetry == Telemetry(max_clock_mhz=1980, temperature_c=61)
    assert card.joules() is None


def test_what_amd_smi_does_not_support_is_unknown(mi300x):
    mi300x.metrics = dict.fromkeys(mi300x.metrics, "N/A") | {"current_gfxclks": ["N/A"] * 8, "average_socket_power": 90}
    mi300x.max_mhz, mi300x.cap_microwatts, mi300x.energy_ticks, mi300x.vram_by_pid = "N/A", None, None, None
    with watch(card := open_card()) as watched:
        assert card.joules() is None
    assert watched.telemetry == Telemetry(power_watts=90)
    mi300x.metrics = None
    assert card.sample() == Telemetry()


def test_on_amd_only_throttling_during_the_measurement_counts(mi300x):
    card = open_card()
    card.sample()
    mi300x.metrics["socket_thm_residency_acc"] += 40
    with watch(card) as watched:
        mi300x.metrics["ppt_residency_acc"] += 3
    assert watched.telemetry.throttling == ["power"]


@pytest.mark.parametrize(("mask", "expected"), [("1", 50), ("1,0", 50), ("GPU-aa", 40), ("0", 40)])
def test_nvml_reads_the_card_that_cuda_shows(monkeypatch, mask, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", mask)
    devices.install(monkeypatch, [devices.Device(0xDB, "aa"), devices.Device(0x19, "bb")], is_amd=False)
    nvml.install(monkeypatch, [nvml.H100("bb", 0x19, celsius=50), nvml.H100("aa", 0xDB, celsius=40)])
    assert open_card().sample().temperature_c == expected


def test_a_mig_instance_is_read_through_its_card(h100):
    h100.uuid = "the whole card's"
    assert open_card().sample().temperature_c == 61


def test_a_partition_has_its_cards_sensors_and_processes(mi300x, monkeypatch):
    mi300x.vram_by_pid = {STRANGER: GIB, STRANGER + 1: 0}
    ours = amd_smi.Processor(0xC5, partition=1, metrics=None, vram_by_pid={os.getpid(): GIB, STRANGER: GIB})
    amd_smi.install(monkeypatch, [ours, mi300x, amd_smi.Processor(0x05, vram_by_pid={STRANGER + 2: GIB})])
    card = open_card()
    assert (card.watts(), other_processes(card)) == (640, [STRANGER])


def test_each_lack_of_telemetry_names_its_cure(h100, monkeypatch, tmp_path, capsys):
    def message():
        with pytest.raises(NoTelemetry) as raised:
            open_card()
        return str(raised.value)

    nvml.install(monkeypatch, [])
    assert "0000:4e:00" in message() and "nvidia-smi -L" in message()
    nvml.install(monkeypatch, [h100], start=9)
    assert "Driver Not Loaded" in message() and "NVIDIA_DRIVER_CAPABILITIES" in message()
    monkeypatch.setattr(torch.version, "hip", "7.0.0")
    amd_smi.install(monkeypatch, [amd_smi.Processor(0x05)])
    assert "amd-smi list" in message()
    amd_smi.install(monkeypatch, [], has_driver=False)
    assert "Driver not loaded" in message() and "render" in message() and "\n" not in message()
    monkeypatch.setitem(sys.modules, "amdsmi", None)
    assert "amd-smi-lib" in message() and "pip install" not in message()
    monkeypatch.delitem(sys.modules, "amdsmi")
    (tmp_path / "amdsmi.py").write_text("print('Unable to find the library')\nraise KeyError('libamd_smi.so')")
    monkeypatch.syspath_prepend(tmp_path)
    assert "pip uninstall amdsmi" in message() and capsys.readouterr().out == ""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "without a GPU" in message()


@pytest.mark.parametrize("root", ["rocm-7.1.1", "site/_rocm_sdk_core"])
def test_amdsmi_comes_from_torchs_own_rocm_without_being_installed(mi300x, tmp_path, monkeypatch, root):
    rocm.use_torch_of(monkeypatch, "7.1", tmp_path)
    monkeypatch.setitem(sys.modules, "of_this_rocm", sys.modules["amdsmi"])
    monkeypatch.delitem(sys.modules, "amdsmi")

    def ship(folder, release, code):
        (package := rocm.make_root(tmp_path / folder, release) / "share" / "amd_smi" / "amdsmi").mkdir(parents=True)
        (package / "__init__.py").write_text(code)
        monkeypatch.syspath_prepend(tmp_path / "site")

    (tmp_path / "site").mkdir()
    ship("rocm", "6.4", "raise SystemExit('another ROCm was loaded')")
    with pytest.raises(NoTelemetry, match=r"no amdsmi of torch's ROCm 7\.1"):
        open_card()
    ship(root, "7.1", "import sys\nsys.modules[__name__] = sys.modules['of_this_rocm']")
    path = [*sys.path]
    assert open_card().sample().temperature_c == 72
    assert sys.path == path


def test_other_processes_are_told_from_ours(h100):
    def others(*pids):
        h100.pids = list(pids)
        return other_processes(open_card())

    assert others(os.getpid(), os.getppid()) == []
    assert others(os.getpid(), STRANGER) == [STRANGER]
    # In a container: the host's ids, or none.
    assert (others(STRANGER), others(STRANGER, STRANGER + 1), others()) == ([], [None], None)


@pytest.mark.parametrize(
    ("pids", "takes_turns", "expected"),
    [
        ([os.getpid(), STRANGER], False, f"another process ({STRANGER}) has this GPU open"),
        ([STRANGER, STRANGER + 1, STRANGER + 2], True, "another process (id unknown) is computing"),
        ([], True, "another process is computing"),
    ],
    ids=["listed", "host's ids", "hidden"],
)
def test_neighbours_are_listed_or_felt(h100, monkeypatch, pids, takes_turns, expected):
    h100.pids = pids
    monkeypatch.setattr(timing, "_takes_turns", lambda stopwatch: takes_turns)
    assert timing.find_neighbours(None).startswith(expected)


def test_on_amd_a_neighbour_that_a_container_hides_is_felt(mi300x, monkeypatch):
    monkeypatch.setattr(timing, "_takes_turns", lambda stopwatch: False)
    mi300x.vram_by_pid = {os.getpid(): GIB, STRANGER: GIB}
    assert "has this GPU open" in timing.find_neighbours(None)
    mi300x.vram_by_pid = {}
    assert timing.find_neighbours(None) is None
    monkeypatch.setattr(timing, "_takes_turns", lambda stopwatch: True)
    assert "another process is computing" in timing.find_neighbours(None)


class ScriptedCard:
    def __init__(self, samples):
        self._samples, self.is_spent = samples, threading.Event()

    def sample(self):
        if self._samples:
            return self._samples.pop(0)
        self.is_spent.set()
        return Telemetry()

    def process_ids(self):
        return [os.getpid(), STRANGER]


def test_a_watch_gives_typical_figures_and_every_cause(monkeypatch):
    monkeypatch.setattr(watching, "SAMPLE_SECONDS", 0.001)
    moments = [(345, ["before"]), (1980, []), (1400, ["power"]), (1500, ["temperature", "power"])]
    card = ScriptedCard([Telemetry(clock_mhz=clock, throttling=causes) for clock, causes in moments])
    with watch(card) as watched:
        assert card.is_spent.wait(60)
    assert watched.telemetry == Telemetry(clock_mhz=1500, throttling=["power", "temperature"], other_processes=1)


def test_a_failed_measurement_leaves_no_thread():
    before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError), watch(ScriptedCard([])):
        raise ZeroDivisionError
    assert set(threading.enumerate()) <= before


def test_only_a_throttled_or_shared_measurement_is_flagged():
    assert flags(Telemetry()) == flags(Telemetry(clock_mhz=1200, max_clock_mhz=1980, other_processes=0)) == []
    throttled, shared = flags(Telemetry(clock_mhz=1410, max_clock_mhz=1980, throttling=["power"], other_processes=2))
    assert "throttled by power" in throttled and "1410 of 1980 MHz" in throttled
    assert shared.startswith("2 other processes")
    assert "MHz" not in flags(Telemetry(throttling=["temperature"]))[0]
