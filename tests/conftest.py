import os
import warnings

import pytest
import torch


@pytest.fixture(autouse=True, scope="session")
def private_triton_cache(tmp_path_factory):
    os.environ["TRITON_CACHE_DIR"] = str(tmp_path_factory.mktemp("triton-cache"))
    os.environ.pop("TRITON_INTERPRET", None)


def pytest_collection_modifyitems(items):
    with warnings.catch_warnings(action="ignore"):
        has_gpu = torch.cuda.is_available()
    for item in items:
        if item.get_closest_marker("gpu") and not has_gpu:
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))
