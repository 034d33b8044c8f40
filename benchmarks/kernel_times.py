"""Times a program's Triton kernels with torch.profiler, which shares no code with lowtune's timer.

python benchmarks/kernel_times.py PROGRAM.py [ARGUMENTS]
lowtune run --presets lowtune-out benchmarks/kernel_times.py PROGRAM.py [ARGUMENTS]
"""

import contextlib
import runpy
import statistics
import sys
from collections import defaultdict

import triton
from torch.profiler import ProfilerActivity, profile

RUNS = 9


def main() -> None:
    sys.argv = sys.argv[1:]
    names: set[str] = set()
    triton.knobs.runtime.kernel_load_end_hook.add(lambda module, function, name, files, digest: names.add(name))
    times = defaultdict(list)
    for _ in range(RUNS):
        with profile(activities=[ProfilerActivity.CUDA]) as profiler, contextlib.redirect_stdout(None):
            runpy.run_path(sys.argv[0], run_name="__main__")
        events = sorted(profiler.events(), key=lambda event: event.time_range.start)
        # A kernel's last launch is the program's own; earlier ones may be its autotuner's.
        for name, event in {event.name: event for event in events if event.name in names}.items():
            times[name].append(event.device_time)
    for name, each in times.items():
        print(f"{name}: {statistics.median(each):.1f} us (median of {len(each)})")


if __name__ == "__main__":
    main()
