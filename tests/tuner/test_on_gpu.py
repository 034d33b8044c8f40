"""The whole way, on real hardware. These tests assert outcomes, never speeds."""

import json
import subprocess
import sys

import pytest
import torch
import yaml

from lowtune import apply
from lowtune.launch.call import Variant, signature_of
from lowtune.launch.gpu import current_gpu
from lowtune.launch.identity import source_hash
from lowtune.lowering.knobs import KNOBS
from lowtune.lowering.targets import find_target
from lowtune.lowering.triton_compat.environment import compiler_versions
from lowtune.profiles.timing import Stopwatch, find_neighbours
from support import kernels
from support.cards import is_listing_processes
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
    # AMD's matrix instructions of different shapes add in different orders.
    leeway = {"rtol": 1e-3, "atol": 1e-3} if (name, target.vendor) == ("product", "amd") else {}
    for knob, values in surveyed(launch, target.arch).offers.items():
        needs = {"tma": "on", "num_warps": 4} if knob.startswith("warp_specialize") else {}
        for value in values[: 1 if "." in knob else 2 if knob in ("maxnreg", "num_warps") else None]:
            torch.testing.assert_close(result(needs | {knob: value}), expected, msg=f"{knob}={value}", **leeway)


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
    # A larger chunk leaves too few programs for persistent blocks.
    assert {trial["status"] for trial in energy["history"] if "persistent does" not in trial["message"]} == {"ok"}
    applied = lowtune("run", "--presets", "lowtune-out", program, cwd=tmp_path, gpu=True)
    assert f"CHUNK {energy['config']['CHUNK']}" in applied.stdout
    assert "runs as shipped" not in applied.stderr


def test_applying_resets_an_accumulator_only_when_the_authors_autotuner_would(tmp_path):
    lowtune("tune", "--trials", 2, PROGRAMS / "accumulating.py", 1024, 512, cwd=tmp_path, gpu=True)
    done = lowtune(
        "run", "--presets", "lowtune-out", PROGRAMS / "accumulating.py", 1024, 512, 256, cwd=tmp_path, gpu=True
    )
    assert done.stdout.strip() == "1792.0"


def test_a_shortlist_is_applied_only_once_verified_and_only_to_what_it_matches(tmp_path):
    example = EXAMPLES / "norm_backward.py"
    lowtune("tune", "--trials", 2, "--set", "loop_stages=3", example, 512, 4096, cwd=tmp_path)

    def run(rows):
        return lowtune("run", "--presets", "lowtune-out", PROGRAMS / "graphed_norm.py", rows, cwd=tmp_path, gpu=True)

    assert "only an estimate" in run(512).stderr
    (result,) = lowtune_json("verify", "lowtune-out", example, 512, 4096, cwd=tmp_path, gpu=True)
    assert (result["evidence"], result["trials"]) == ("measured", 2)
    path = tmp_path / "lowtune-out" / result["preset"]
    preset = yaml.safe_load(path.read_text())
    entry = preset["entries"][-1] | {"knobs": {"loop_stages": 3, "specialize": "on"}}
    entry["match"]["arguments"] = result["arguments"]
    path.write_text(yaml.dump(preset | {"entries": [entry]}))
    assert "pipelined: [True]" in run(512).stdout
    other = run(640)
    assert "pipelined: [False]" in other.stdout
    assert other.stderr.count("no entry matches") == 1


FEW_WORKERS = "workers: 2\nconfirm_time: 0.2\n"


def test_every_kind_of_launch_is_tuned_and_stays_right_under_its_preset(tmp_path):
    (tmp_path / "few.yaml").write_text(FEW_WORKERS)
    done = lowtune(
        "tune", "--json", "--config", "few.yaml", "--trials", 4, PROGRAMS / "kinds.py", cwd=tmp_path, gpu=True
    )
    *tuned, refused = json.loads(done.stdout)
    assert "all ran" in done.stderr and "not captured" not in done.stderr
    assert len(tuned) == 10 and all(each["baseline_us"] for each in tuned) and "addresses" in refused["reason"]
    assert [each for result in tuned for each in result["rejections"] if each["argument"]] == []
    assert sum(each["share"] for each in (*tuned, refused)) == pytest.approx(1)
    applied = lowtune("run", "--presets", "lowtune-out", PROGRAMS / "kinds.py", cwd=tmp_path, gpu=True)
    assert "all ran" in applied.stdout and "runs as shipped" not in applied.stderr


def test_a_graph_is_not_disturbed_and_its_replays_are_counted(tmp_path):
    done = lowtune("capture", "--json", "--out", "saved", PROGRAMS / "serving.py", cwd=tmp_path, gpu=True)
    light, heavy = json.loads(done.stdout)
    assert (light["count"], heavy["count"]) == (20, 10)
    assert light["share"] > 0 and heavy["share"] > 0
    assert "all ran" in done.stderr and "while a graph" in done.stderr and "launched as a binary" in done.stderr


def test_a_reference_shows_a_wrong_baseline(tmp_path):
    (tmp_path / "few.yaml").write_text(FEW_WORKERS + "reference: answer.py\nspace: {FAULT: [0, 3]}")
    (tmp_path / "answer.py").write_text("def halve(X):\n    return X.double() / 2\n")
    (tmp_path / "wrong.py").write_text((PROGRAMS / "faulty.py").read_text().replace("numel(), 0)", "numel(), 2)"))
    (result,) = lowtune_json(
        "tune", "--config", "few.yaml", "--exact", "--trials", 3, "wrong.py", cwd=tmp_path, gpu=True
    )
    assert any("element 777 is 0" in text and "With FAULT=0 it passes" in text for text in result["warnings"])
    assert result["tolerance"] == {"Y": 0} and result["check"].keys() == {"exact", "reference"}


def test_another_process_on_the_gpu_is_noticed():
    if torch.version.hip and not is_listing_processes():
        pytest.skip("AMD SMI lists no process here")
    program = "import torch\nx = torch.ones(2**28, device='cuda')\nprint(flush=True)\nwhile True: x.neg_()"
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as neighbour:
        try:
            neighbour.stdout.readline()
            assert "another process" in find_neighbours(Stopwatch(lambda: None))
        finally:
            neighbour.kill()


def test_a_thousand_lengths_run_from_one_entry(tmp_path):
    (tmp_path / "few.yaml").write_text(FEW_WORKERS)
    sets = [word for name in KNOBS if name != "specialize" for word in ("--set", f"{name}=auto")]
    words = "--config", "few.yaml", "--trials", 3, *sets, PROGRAMS / "lengths.py"
    results = lowtune_json("tune", *words, cwd=tmp_path, gpu=True)
    assert sum(bool(result["history"]) for result in results) == 2 and all(each["preset"] for each in results)
    # Which ranges the times allow is the GPU's business, so one entry is widened to all three.
    path = tmp_path / "lowtune-out" / results[0]["preset"]
    preset = yaml.safe_load(path.read_text())
    entry = preset["entries"][-1]
    entry["match"]["arguments"] |= dict.fromkeys("XY", "float32[8192..16384, 1024] strides [1024, 1]")
    entry["match"]["arguments"]["n"] = "8192..16384"
    entry["match"] |= {"grid": ["2048..8192", 1, 1], "heuristics": {"EVEN": "any bool"}}
    entry |= {"constexprs": {"ROWS": 4}, "knobs": {"specialize": "on", "vector_width": 64, "program_order": "reversed"}}
    path.write_text(yaml.dump(preset | {"entries": [entry]}))
    done = lowtune(
        "run", "--usage", "--presets", "lowtune-out", PROGRAMS / "lengths.py", "many", cwd=tmp_path, gpu=True
    )
    # A length is a multiple of 16, of the tile, or of neither.
    assert done.stdout.split() == ["0", "3"]
    assert "1,001  centre" in done.stderr and "runs as shipped" not in done.stderr


def test_apply_undo_apply(tmp_path):
    launch = kernels.scale_launch("cuda", n=4096)
    kernel, present = launch.kernel, current_gpu()
    match = {**signature_of(launch).as_data(), "grid": list(launch.resolve({}).grid)}
    entry = {"match": match, "knobs": {"vector_width": 32}, "evidence": {"kind": "measured"}}
    header = {"format": 1, "kernel": "scale", "source_hash": source_hash(kernel)}
    header |= {"gpu": present.model, "arch": present.arch}
    (tmp_path / "p.yaml").write_text(yaml.dump(header | compiler_versions(present.arch) | {"entries": [entry]}))

    def binary():
        launch.keywords["Y"].zero_()
        compiled = kernel[launch.grid](**launch.keywords)
        torch.testing.assert_close(launch.keywords["Y"], launch.keywords["X"] * launch.keywords["factor"])
        return compiled.kernel

    stock, found = binary(), []
    for _ in range(2):
        with apply(tmp_path, strict=True):
            found += [binary()]
        found += [binary()]
    assert found[0] == found[2] != stock == found[1] == found[3]
