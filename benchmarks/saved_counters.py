"""Time and memory of `lowtune profile --from --json` on a large file, made by repeating a small one's dispatches.

python benchmarks/saved_counters.py FILE.csv MEGABYTES
"""

import csv
import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

IDS = ("ID", "Dispatch_Id", "Dispatch_ID")


def enlarge(sample: Path, large: Path, size: float) -> None:
    header, *rows = (row for row in csv.reader(sample.read_text("utf-8").splitlines()) if len(row) > 3)
    place = next(header.index(name) for name in IDS if name in header)
    units, rows = [row for row in rows if not row[place]], [row for row in rows if row[place]]
    step = 1 + max(int(row[place]) for row in rows)
    with large.open("w", encoding="utf-8") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL if "ID" in header else csv.QUOTE_MINIMAL, lineterminator="\n")
        writer.writerows([header, *units])
        for first in itertools.takewhile(lambda _: file.tell() < size, itertools.count(0, step)):
            writer.writerows([*row[:place], first + int(row[place]), *row[place + 1 :]] for row in rows)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        enlarge(Path(sys.argv[1]), large := Path(folder, "large.csv"), float(sys.argv[2]) * 1e6)
        command = [sys.executable, "-P", "-m", "lowtune", "profile", "--json", "--from", large]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("lowtune failed")
    print(f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU time, {usage.ru_maxrss / 1024:.0f} MiB at the peak")


if __name__ == "__main__":
    main()
