"""ROCm's folders, and the files of its kernel driver."""

import torch

from lowtune.launch import presence
from lowtune.profiles import rocm


def use_torch_of(monkeypatch, release, system):
    """`system` stands for /opt."""
    monkeypatch.setattr(torch.version, "hip", f"{release}.25424")
    monkeypatch.setattr(torch.version, "rocm", None, raising=False)
    monkeypatch.setattr(rocm, "SYSTEM", system)
    for name in ("ROCM_PATH", "ROCM_HOME"):
        monkeypatch.delenv(name, raising=False)


def make_root(root, release):
    (root / ".info").mkdir(parents=True)
    (root / ".info" / "version").write_text(f"{release}.1-38\n")
    return root


def make_driver(folder, gpus, passed):
    """A CPU and some GPUs, of which a container was `passed` some."""
    (folder / "dev" / "dri").mkdir(parents=True)
    (folder / "dev" / "kfd").touch()
    for node in range(1 + gpus):
        (path := folder / "nodes" / str(node)).mkdir(parents=True)
        cores, simds, minor = (0, 1216, 120 + 8 * node) if node else (96, 0, 0)
        (path / "properties").write_text(f"cpu_cores_count {cores}\nsimd_count {simds}\ndrm_render_minor {minor}\n")
        if node - 1 in passed:
            (folder / "dev" / "dri" / f"renderD{minor}").touch()


def use_driver(monkeypatch, folder):
    """torch's own `device_count` then runs as in a ROCm build without amdsmi. Gives a list of HIP's starts."""
    starts = []
    monkeypatch.setattr(presence, "DEVICES", folder / "dev")
    monkeypatch.setattr(presence, "TOPOLOGY", folder / "nodes")
    monkeypatch.setattr(torch.version, "hip", "7.0.0")
    monkeypatch.setattr(torch.cuda, "_initialized", False)
    monkeypatch.setattr(torch.cuda, "_cached_device_count", None)
    monkeypatch.setattr(torch.cuda, "_HAS_AMDSMI", False, raising=False)
    monkeypatch.setattr(torch.cuda, "_HAS_PYNVML", False)
    monkeypatch.setattr(torch._C, "_cuda_getDeviceCount", lambda: starts.append("HIP") or 1, raising=False)
    return starts
