"""A driver that loads real sm90 binaries nowhere, and records their launches."""

from collections import namedtuple

import torch

from lowtune.launch.gpu import Gpu
from lowtune.lowering.targets import find_target
from lowtune.lowering.triton_compat.launching import AbsentDriver

GPU = Gpu("Recording GPU", "sm90")
Launched = namedtuple("Launched", ["binary", "grid", "arguments"])


class Memory:
    """torch's caching allocator, as Triton's driver hands it over."""

    OutOfMemoryError = torch.OutOfMemoryError

    def __init__(self):
        # By address, the size and the stream.
        self.given, self.freed, self.is_full = {}, [], False

    def caching_allocator_alloc(self, size, device=None, stream=None):
        if self.is_full:
            raise torch.OutOfMemoryError
        self.given[address := (1 + len(self.given)) << 32] = size, stream
        return address

    def caching_allocator_delete(self, address):
        self.freed.append(address)


class RecordingDriver(AbsentDriver):
    def __init__(self):
        super().__init__(find_target("h100"))
        self.launches, self.loaded, self.unloaded, self.device = [], [], [], 0
        self.memory = Memory()

    def get_device_interface(self):
        return self.memory

    def get_current_device(self):
        return self.device

    def set_current_device(self, device):
        self.device = device

    def load_binary(self, name, binary, shared, device):
        self.loaded.append(binary)
        return self, binary, 0, 0, 1024

    def unload_module(self, module):
        self.unloaded += [module] if module is self else []

    def launcher_cls(self, source, metadata):
        def launch(x, y, z, stream, binary, packed, described, entering, leaving, *arguments):
            if entering is not None:
                entering(described)
            self.launches.append(Launched(binary, (x, y, z), arguments))
            if leaving is not None:
                leaving(described)

        return launch
