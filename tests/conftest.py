import functools
import os
import shlex
import warnings

import pytest
import torch

from lowtune.lowering.triton_compat.environment import disassemblers


@pytest.fixture(autouse=True, scope="session")
def private_triton_cache(tmp_path_factory):
    os.environ["TRITON_CACHE_DIR"] = str(tmp_path_factory.mktemp("triton-cache"))
    os.environ.pop("TRITON_INTERPRET", None)


@pytest.fixture(autouse=True, scope="session")
def remembered_disassembly(tmp_path_factory):
    """The tests disassemble a few binaries many times, at most of a second each."""
    script = tmp_path_factory.mktemp("disassembly") / "cuobjdump"
    script.write_text(
        f"""#!/bin/bash
        [ -f "${{@: -1}}" ] || exec {(real := shlex.quote(disassemblers()[0]))} "$@"
        known=$0.$({{ echo "${{@:1:$#-1}}"; cat "${{@: -1}}"; }} | sha256sum | cut -c-32)
        [ -f "$known" ] || {{ {real} "$@" > "$known.$$" && mv "$known.$$" "$known"; }} && cat "$known"
        """
    )
    script.chmod(0o755)
    os.environ["TRITON_CUOBJDUMP_PATH"] = str(script)


@functools.cache
def has_gpu():
    with warnings.catch_warnings(action="ignore"):
        return torch.cuda.is_available()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """Some GPU tests rely on a measured gain, which another test on the same card would hide."""
    return 0 if has_gpu() and config.option.markexpr != "not gpu" else None


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not has_gpu():
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))
