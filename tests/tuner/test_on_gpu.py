"""The whole way, on real hardware. These tests assert outcomes, never speeds."""

import pytest
import torch
import yaml

from lowtune.launch.gpu import current_gpu
from lowtune.launch.variant import Variant
from lowtune.lowering.knobs import KNOBS
from lowtune.lowering.targets import find_target
from support import kernels
from support.cli import EXAMPLES, PROGRAMS, lowtune, lowtune_json
from support.compiling import surveyed

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", ["product", "center", "center in place", "scale"])
def test_every_offered_value_computes_what_stock_triton_does(name):
    launch = {
        "product": lambda: kernels.product_launch("cuda"),
        "center": lambda: kernels.center_launch("cuda"),
        "center in place": lambda: kernels.center_launch("cuda", in_place=True),
        "scale": lambda: kernels.scale_launch("cuda", n=10001),
    }[name]()
    target = find_target(current_gpu().arch)
    tensors = [value for value in launch.keywords.values() if isinstance(value, torch.Tensor)]
    originals = [tensor.clone() for tensor in tensors]

    def result(settings):
        tensors[-1].fill_(7)
        for tensor, original in zip(tensors[:-1], originals, strict=False):
            tensor.copy_(original)
        call = launch.resolve(settings)
        Variant(call, target).run(call)
        return tensors[-1].clone()

    expected = result({})
    for knob, values in surveyed(launch, target.arch).offers.items():
        for value in values[: 1 if "." in knob else 2 if knob in ("maxnreg", "num_warps") else None]:
            torch.testing.assert_close(result({knob: value}), expected, msg=f"{knob}={value}")


def test_each_kind_of_bad_candidate_is_rejected_and_the_search_goes_on(tmp_path):
    config = {"run_timeout": 3, "time": 200, "set": dict.fromkeys(KNOBS, "auto"), "space": {"FAULT": list(range(8))}}
    (tmp_path / "search.yaml").write_text(yaml.dump(config))
    (result,) = lowtune_json("tune", "--config", "search.yaml", PROGRAMS / "faulty.py", cwd=tmp_path, gpu=True)
    statuses = {trial["changes"]["FAULT"]: trial["status"] for trial in result["history"][1:]}
    assert statuses == {1: "compile_error", 2: "wrong", 3: "wrong", 4: "run_error", 5: "run_timeout", 6: "wrong"}
    assert (result["verdict"], result["evidence"], result["config"]) == ("no gain", "measured", {})


def test_wrappers_run_for_candidates_and_when_applying(tmp_path):
    program = PROGRAMS / "wrapped.py"
    energy, *_ = lowtune_json("tune", "--trials", 12, "--kernel", "energy", program, cwd=tmp_path, gpu=True)
    assert {trial["status"] for trial in energy["history"]} == {"ok"}
    applied = lowtune("run", "--presets", "lowtune-out", program, cwd=tmp_path, gpu=True)
    assert f"CHUNK {energy['config']['CHUNK']}" in applied.stdout
    assert "runs as shipped" not in applied.stderr


def test_applying_resets_an_accumulator_only_when_the_authors_autotuner_would(tmp_path):
    lowtune("tune", "--trials", 2, PROGRAMS / "accumulating.py", 1024, 512, cwd=tmp_path, gpu=True)
    done = lowtune(
        "run", "--presets", "lowtune-out", PROGRAMS / "accumulating.py", 1024, 512, 256, cwd=tmp_path, gpu=True
    )
    assert done.stdout.strip() == "1792.0"


def test_a_shortlist_is_applied_only_once_verified_and_only_to_its_shape(tmp_path):
    example = EXAMPLES / "norm_backward.py"
    lowtune("tune", "--trials", 2, "--set", "loop_stages=3", example, 512, 4096, cwd=tmp_path)

    def run(rows):
        return lowtune("run", "--presets", "lowtune-out", PROGRAMS / "graphed_norm.py", rows, cwd=tmp_path, gpu=True)

    assert "only an estimate" in run(512).stderr
    (result,) = lowtune_json("verify", "lowtune-out", example, 512, 4096, cwd=tmp_path, gpu=True)
    assert (result["evidence"], result["trials"]) == ("measured", 2)
    path = tmp_path / "lowtune-out" / result["preset"]
    preset = yaml.safe_load(path.read_text())
    preset["entries"][0]["knobs"] = {"loop_stages": 3, "specialize": "on"}
    path.write_text(yaml.dump(preset))
    assert "pipelined: [True]" in run(512).stdout
    other = run(640)
    assert "pipelined: [False]" in other.stdout
    assert other.stderr.count("no entry matches") == 1
