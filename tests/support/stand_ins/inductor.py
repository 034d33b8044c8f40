"""The real torch.compile on tensors in host memory, with Inductor's Triton backend told that it has an H100.

Its kernels are compiled to real binaries. The driver records their launches, so no result means anything.
"""

import torch
import triton
from torch._dynamo.device_interface import CpuInterface
from torch._inductor import scheduler
from torch._inductor.runtime import hints, triton_helpers, triton_heuristics

from lowtune.lowering.triton_compat.launching import AbsentDriver
from support.recording import RecordingDriver

CONFIG = {"cpu_backend": "triton", "compile_threads": 1, "use_static_cuda_launcher": False}
H100 = hints.DeviceProperties("cuda", 0, 132, 90, 9, 65536, 2048, warp_size=32)


class Interface:
    current_device = staticmethod(lambda: 0)
    exchange_device = maybe_exchange_device = synchronize = staticmethod(lambda device: 0)
    get_raw_stream = staticmethod(lambda device: 0)


def install(patch):
    """`patch` is pytest's. Under a capture with no GPU, lowtune's own driver stays."""
    if not isinstance(getattr(triton.runtime.driver, "_active", None), AbsentDriver):
        patch.setattr(type(triton.runtime.driver), "active", RecordingDriver())
    patch.setattr(AbsentDriver, "launcher_cls", lambda *_: lambda *_: None)
    patch.setattr(hints.DeviceProperties, "create", lambda device: H100)
    for name in ("set_driver_to_cpu", "set_driver_to_gpu"):
        patch.setattr(triton_helpers, name, lambda: None)
    patch.setattr(torch.utils._triton, "triton_hash_with_backend", lambda: "stand-in")
    for module in (torch.utils._triton, scheduler):
        patch.setattr(module, "has_triton", lambda *_, **__: True)
    patch.setattr(triton_heuristics.CachingAutotuner, "get_device_interface", lambda _: Interface)
    patch.setattr(CpuInterface, "raise_if_triton_unavailable", staticmethod(lambda *_: None), raising=False)
    # The last config wins.
    patch.setattr(triton_heuristics.CachingAutotuner, "bench", lambda self, one, *_, **__: -self.launchers.index(one))
