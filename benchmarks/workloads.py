"""A program to point lowtune at: the launches of the speed benchmark, in one process.

python benchmarks/workloads.py [NAME ...]
"""

import runpy
import sys
from pathlib import Path

HERE = Path(__file__).parent
EXAMPLES = HERE.parent / "examples"
LIGER = ("rms_norm", "qk_norm", "layer_norm", "swiglu", "rope", "cross_entropy", "group_norm")
WORKLOADS = {
    **{name: [HERE / "liger_suite.py", name] for name in LIGER},
    "gemm_square": [EXAMPLES / "gemm.py", 4096, 4096, 4096],
    "gemm_shallow": [EXAMPLES / "gemm.py", 8192, 8192, 256],
    "gemm_tall": [EXAMPLES / "gemm.py", 16384, 4096, 4096],
    **{name: [EXAMPLES / f"{name}.py"] for name in ("attention", "norm_backward", "int4_gemm")},
}

if __name__ == "__main__":
    for name in sys.argv[1:] or WORKLOADS:
        sys.argv = [*map(str, WORKLOADS[name])]
        runpy.run_path(sys.argv[0], run_name="__main__")
