"""ncu and rocprofv3 as their manuals describe them, with made-up counts and no GPU.

The variable STAND_IN holds a `Scene`. The n-th launch copies n mebibytes.
"""

import argparse
import contextlib
import csv
import json
import os
import re
import sqlite3
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

MIB = 2**20
PER_PASS = {"SQ": 8, "TCC": 4, "TCP": 4, "TA": 2, "TD": 2, "GRBM": 2, "SPI": 6, "CPC": 2, "CPF": 2}


@dataclass
class Scene:
    kernel: str = "halve"
    launches: int = 1
    arch: str = "gfx942"
    rocm: float = 7.0
    # Printed before anything else. Any `code` but 0 then ends the profiler.
    says: str = ""
    code: int = 0
    counts_nothing: bool = False
    runs_the_command: bool = False
    # Counters that this release does not define.
    lacks: tuple = ()
    can_list: bool = True


def install(folder, monkeypatch, **scene):
    """Puts both on the PATH. Gives a function that lists their calls so far."""
    folder.mkdir(exist_ok=True)
    for name in ("ncu", "rocprofv3"):
        (folder / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" -P "{__file__}" {name} "$@"\n')
        (folder / name).chmod(0o755)
    (log := folder / "calls").write_text("")
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("STAND_IN", json.dumps(scene))
    monkeypatch.setenv("STAND_IN_CALLS", str(log))
    return lambda: [json.loads(line) for line in log.read_text().splitlines()]


def start(scene, command):
    print(scene.says, file=sys.stderr)
    if code := scene.code or (subprocess.call(command) if scene.runs_the_command else 0):
        sys.exit(code)


def ncu(scene, words):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    # The real one also takes `base`, its default, and `reset`. Both change the card.
    parser.add_argument("--clock-control", choices=["none"], required=True)
    parser.add_argument("--cache-control", choices=["all", "none"])
    parser.add_argument("--profile-from-start", choices=["on", "off", "yes", "no"])
    parser.add_argument("--csv", action="store_true", required=True)
    parser.add_argument("--page", choices=["raw"], required=True)
    parser.add_argument("--print-units", choices=["auto", "base"])
    parser.add_argument("--log-file", type=Path)
    parser.add_argument("--metrics", required=True)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    flags = parser.parse_args(words)
    flags.log_file.write_text("==PROF== Connected to process 7 (python3)\n")
    start(scene, flags.command)
    names = ["device__attribute_l2_cache_size", *flags.metrics.split(",")]
    with flags.log_file.open("a") as file:
        if scene.counts_nothing:
            print("==WARNING== No kernels were profiled.", file=file)
            return
        writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerow(["ID", "Process ID", "Kernel Name", *names])
        writer.writerow(["", "", "", *(metric(name, 0)[0] for name in names)])
        for place in range(scene.launches):
            writer.writerow([place, 7, scene.kernel, *(f"{metric(name, (1 + place) * MIB)[1]:,}" for name in names)])


def metric(name, size):
    """Its unit and value. All that is stored is still in the cache."""
    for pattern, found in {
        "l2_cache_size": ("", 50 * MIB),
        "time_duration": ("ns", 2000),
        "dram__bytes.*read": ("byte", size),
        "dram__bytes.*write": ("byte", 0),
        "tex_op_write": ("sector", size // 32),
        "pct": ("%", 50.0),
        "warp_latency": ("cycle", 10.0),
        "long_scoreboard": ("inst", 8.0),
    }.items():
        if re.search(pattern, name):
            return found
    return "", 0


def rocprofv3(scene, words):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("-i", "--input", type=Path)
    parser.add_argument("-d", "--output-directory", type=Path)
    # CSV is deprecated in release 10. Release 11 stands for one without it.
    formats = ["rocpd"] * (scene.rocm >= 7) + ["csv"] * (scene.rocm < 11)
    parser.add_argument("--output-format", nargs="+", choices=formats, default=formats[:1])
    parser.add_argument(
        "-L", "--list-avail" if scene.rocm >= 6.4 else "--list-metrics", dest="lists", action="store_true"
    )
    parser.set_defaults(pmc=None, kernel_include_regex="")
    if scene.rocm >= 6.3:
        # When it is repeated, only the last counts.
        parser.add_argument("--pmc", nargs="*")
        parser.add_argument("--kernel-include-regex", default="")
    split = words.index("--") if "--" in words else len(words)
    flags = parser.parse_args(words[:split])
    defined = counts(scene.arch, 0).keys() - {*scene.lacks}
    if flags.lists:
        return list_counters(scene, defined)
    names = flags.pmc or flags.input.read_text().removeprefix("pmc:").split()
    for block, count in Counter(name.partition("_")[0] for name in names).items():
        if count > PER_PASS[block]:
            sys.exit("Fatal error: Request exceeds the capabilities of the hardware to collect")
    if unknown := {*names} - defined:
        sys.exit(f"Fatal error: Unable to find all counters. Missing: {unknown}")
    start(scene, words[split + 1 :])
    folder = flags.output_directory / ("pmc_1" if flags.input else "") / "host"
    folder.mkdir(parents=True)
    (folder / "7_agent_info.csv").write_text('"Node_Id","Cu_Count"\n1,304\n')
    write = write_csv if "csv" in flags.output_format else write_rocpd
    return write(scene, counter_rows(scene, names, flags.kernel_include_regex), folder)


def list_counters(scene, names):
    if not scene.can_list:
        sys.exit("Fatal error: rocprofv3-avail exit with error")
    for name in names:
        label = "gpu-agent2:" if scene.rocm < 6.4 else "Counter_Name        :"
        print(f"{label}\t{name}\nDescription:\tA count.\nDimensions:\tDIMENSION_INSTANCE[0:15]\n")


def counter_rows(scene, names, pattern):
    is_old = scene.rocm < 6.3
    ours = scene.kernel + ".kd" * is_old
    launches = [each for n in range(scene.launches) for each in ((f"other_{ours}", 99 * MIB), (ours, (1 + n) * MIB))]
    # Each pass numbers its dispatches differently.
    for place, (kernel, size) in enumerate(launches, len(names)):
        for name in names if re.search(pattern, kernel) else ():
            value = 0 if scene.counts_nothing else counts(scene.arch, size)[name]
            # A counter that is no sum may have a row for each instance of its block.
            for part in (value // 2, value - value // 2) if name == "TCC_BUBBLE" else (value,):
                yield [place, 1, 7, kernel, name, part, *[1000, 3000] * (not is_old)]


def write_csv(scene, rows, folder):
    columns = ["Dispatch_Id", "Agent_Id", "Process_Id", "Kernel_Name", "Counter_Name", "Counter_Value"]
    with (folder / "7_counter_collection.csv").open("w") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerows([columns + ["Start_Timestamp", "End_Timestamp"] * (scene.rocm >= 6.3), *rows])


def write_rocpd(scene, rows, folder):
    """With the names that rocpd's views give their columns. A compiler that was started leaves a database too."""
    for pid, own in ((7, [*rows]), (8, [])):
        with contextlib.closing(sqlite3.connect(folder / f"{pid}_results.db")) as database, database:
            shared = "dispatch_id, agent_log_index, pid"
            database.execute(f"CREATE TABLE events ({shared}, kernel_name, counter_name, value REAL, start, [end])")
            database.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)", own)
            database.execute("CREATE VIEW counters_collection AS SELECT * FROM events")
            database.execute(
                f"CREATE VIEW kernels AS SELECT DISTINCT {shared}, kernel_name AS name, start, [end] FROM events"
            )


def counts(arch, size):
    reads = {
        "gfx90a": {"TCC_EA_RDREQ_sum": size // 64},
        "gfx942": {"TCC_EA0_RDREQ_sum": size // 128, "TCC_BUBBLE_sum": size // 128, "TCC_BUBBLE": size // 128},
        "gfx950": {"TCC_EA0_RDREQ_sum": size // 128, "TCC_BUBBLE_sum": 0, "TCC_EA0_RDREQ_128B_sum": size // 128},
    }[arch]
    port = "TCC_EA" if arch == "gfx90a" else "TCC_EA0"
    return {
        **reads,
        **{f"{port}_RDREQ_32B_sum": 0, f"{port}_WRREQ_sum": size // 64, f"{port}_WRREQ_64B_sum": size // 64},
        **{"TCC_HIT_sum": 10, "TCC_MISS_sum": 30, "SQ_LDS_BANK_CONFLICT": 20, "SQ_LDS_IDX_ACTIVE": 30},
        **{"SQ_BUSY_CU_CYCLES": 100, "SQ_WAVE_CYCLES": 400, "SQ_VALU_MFMA_BUSY_CYCLES": 100},
        **{"SQ_WAIT_ANY": 300, "SQ_WAIT_INST_ANY": 40},
    }


if __name__ == "__main__":
    with Path(os.environ["STAND_IN_CALLS"]).open("a") as calls:
        print(json.dumps({"words": sys.argv[1:], "task": os.environ.get("LOWTUNE_REPLAY")}), file=calls)
    {"ncu": ncu, "rocprofv3": rocprofv3}[sys.argv[1]](Scene(**json.loads(os.environ["STAND_IN"])), sys.argv[2:])
