"""Runs every example at its default size, so that one `lowtune tune` takes them all."""

import subprocess
import sys
from pathlib import Path

NAMES = ("gemm", "attention", "norm_backward", "int4_gemm")

if __name__ == "__main__":
    failed = [name for name in NAMES if subprocess.call([sys.executable, Path(__file__).with_name(f"{name}.py")])]
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")
