"""Search configs and presets, as people really save and type them."""

from dataclasses import replace
from pathlib import Path

import pytest

from lowtune import InputError
from lowtune.config import BUILT_IN, load_config, read_overrides
from lowtune.lowering.targets import find_target
from lowtune.presets.store import SHIPPED, copy_presets, locate, read_preset, read_presets, update_preset

CONFIG = "trials: 7\nsampler: tpe\nspace:\n  vector_width: [32, 64]\n"
PRESET = """format: 1
kernel: scale
source_hash: '0123456789012345'
gpu: NVIDIA H100
arch: sm90
triton: 3.6.0
entries:
- match:
    arguments: {N: 64, on: 3}
    grid: [4, 1, 1]
  knobs: {specialize: 'on', loop_stages: 3}
  evidence: {kind: measured, baseline_us: 10.0, best_us: 8.0}
"""
SAVINGS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "letter case": lambda text: (
        text.replace("trials", "Trials").replace("tpe", "TPE").replace("kernel", "KERNEL").encode()
    ),
    "quoted numbers": lambda text: text.replace("N: 64", "N: '64'").replace("stages: 3", "stages: '3'").encode(),
    "bare on": lambda text: text.replace("'on'", "on").replace(": 7", ': "7"').encode(),
}


def config_from(tmp_path, content):
    (tmp_path / "own.yaml").write_bytes(content)
    return load_config([str(tmp_path / "own.yaml")], find_target("h100"))


def preset_from(tmp_path, content):
    (tmp_path / "own.yaml").write_bytes(content)
    return read_preset(tmp_path / "own.yaml")


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_file_reads_like_a_clean_one(tmp_path, saving):
    assert config_from(tmp_path, SAVINGS[saving](CONFIG)) == config_from(tmp_path, CONFIG.encode())
    assert preset_from(tmp_path, SAVINGS[saving](PRESET)) == preset_from(tmp_path, PRESET.encode())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"trials: [1", "line 1: broken YAML"),
        (b"set:\n\tBM: 64", "line 2 is indented with a tab"),
        (b"trials:\xc2\xa03\nseed: 1", "line 1 has a no-break space"),
        (b"", "is empty"),
        (b"trails: 3", "did you mean 'trials'"),
        (b"trials: 3\ntrials: 4", "given twice"),
        (b"trials: 3\nTRIALS: 4", "given twice"),
        (b"trials: 0", "trials: Input should be greater"),
        (b"set:\n  specialize:", "set.specialize: must be one number or word"),
        (b"trials: on", "must be a number"),
        (b"trials: 010", "ambiguous"),
        (b"time: 1:30", "ambiguous"),
        (b"time: 1:30.5", "ambiguous"),
        (b"trials: 1.000", "line 1: trials: '1.000' is ambiguous; write 1000 or 1"),
        (b"trials: '1.000'", "write 1000 or 1"),
        (b"trials: 1.024", "fractional part"),
        (b"total_time: 3.600", "write 3600 or 3.6"),
        (b"trials: 1,000", "no thousands separator"),
        (b"min_gain: 0,02", "write a decimal point"),
        (b"constraints: BM * BN <= 32.768", "write 32768"),
        (b"time: .nan", "time: "),
        (b"sampler: best", "'guided', 'tpe', 'gp' or 'random'"),
        (b"a: &a [1]\nb: [*a, *a]", "aliases"),
        (b"a: " + b"[" * 5000, "nested deeper|nesting depth"),
        (b"a: " + b"[" * 30 + b"]" * 30, "nested deeper"),
        pytest.param(b"#" * (2**20 + 1), "limit of 1 MiB", id="large"),
        (b"# caf\xe9\ntrials: 3", "not UTF-8"),
        (b"trials: !!python/object/apply:os.getpid []", "broken YAML"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_config_names_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        config_from(tmp_path, content)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format: 1", "format: 2", "upgrade lowtune"),
        ("loop_stages: 3", "loop_stages: 99", "choose from auto, 1 to 16"),
        ("loop_stages: 3", "ptx_options: -O0", "unknown knob 'ptx_options'"),
        ("arch: sm90\n", "", "arch: Field required"),
        ("grid: [4, 1, 1]", "grid: [4, 1]", "line 10: entries.0.match.grid"),
        ("grid: [4, 1, 1]", "grid: [8..4, 1, 1]", "line 10: .* runs backwards"),
        ("kind: measured", "kind: measured, kind: estimated", "line 12: .* given twice"),
        ("N: 64", "N: 64.000", "line 9: .*write 64000 or 64"),
        ("N: 64", "N: 64...128", "line 9: .* neither a whole number nor a range"),
        ("N: 64", "N: 'int8[8-64] strides [1]'", "'8-64' is neither"),
        ("evidence", "evidense", "line 8: entries.0: unknown key 'evidense'"),
        ("  evidence: {kind: measured, baseline_us: 10.0, best_us: 8.0}\n", "", "evidence: Field required"),
    ],
)
def test_a_bad_preset_names_the_cause(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        preset_from(tmp_path, PRESET.replace(old, new).encode())


def test_sizes_are_read_as_people_type_them(tmp_path):
    typed = "{N: 8 .. 64, X: 'Int8[8..64,4]  strides [ 4,1 ] unaligned', F: Any Bool}"
    (entry,) = preset_from(tmp_path, PRESET.replace("{N: 64, on: 3}", typed).encode()).entries
    assert entry.match.as_data()["arguments"] == {
        "N": "8..64",
        "X": "int8[8..64, 4] strides [4, 1] unaligned",
        "F": "any bool",
    }
    assert entry.match.varying == {"N", "X", "grid"}


def test_layers_override_in_order():
    quick, default = (load_config(names, find_target("mi300x")) for names in (["quick"], []))
    assert quick.trials < default.trials < load_config(["thorough"], find_target("h100")).trials
    assert quick.run_timeout == default.run_timeout > load_config([], find_target("h100")).run_timeout
    assert load_config(["quick"], find_target("h100"), trials=5, time=None).trials == 5
    assert {path.stem for path in BUILT_IN.glob("*.yaml")} == {"quick", "default", "thorough", "h100", "mi300x"}


def test_a_later_layer_may_set_what_an_earlier_one_searches(tmp_path):
    (tmp_path / "first.yaml").write_text("space: {num_warps: [2, 4], loop_stages: 3}")
    (tmp_path / "second.yaml").write_text("set: {num_warps: 8}")
    config = load_config([str(tmp_path / name) for name in ("first.yaml", "second.yaml")], find_target("h100"))
    assert (config.set, config.space) == ({"num_warps": 8}, {"loop_stages": ["3"]})


def test_saving_keeps_other_launches_and_estimates_replace_nothing(tmp_path):
    first = preset_from(tmp_path, PRESET.encode())
    other = preset_from(tmp_path, PRESET.replace("N: 64", "N: 128").encode())
    again = preset_from(tmp_path, PRESET.replace("loop_stages: 3", "loop_stages: 4").encode())
    estimate = preset_from(tmp_path, PRESET.replace("NVIDIA H100", "null").replace("measured", "estimated").encode())
    (tmp_path / "own.yaml").write_text("trials: 3")
    for preset in (first, other, again, estimate):
        update_preset(preset, tmp_path, lambda old, new=preset: old.match == new.entries[0].match)
    merged = replace(first, entries=[*other.entries, *again.entries])
    assert read_presets(tmp_path) == [merged, estimate]


def test_fractions_that_cannot_be_thousands_are_read(tmp_path):
    config = config_from(tmp_path, b"trials: 200.0\ntime: 1.50\nmin_gain: 0.020\nconfirm_time: 1.125")
    assert (config.trials, config.time, config.min_gain, config.confirm_time) == (200, 1.5, 0.02, 1.125)
    (entry,) = preset_from(tmp_path, PRESET.replace("8.0", "8.250").replace("64", "'1.000'").encode()).entries
    assert (entry.evidence.best_us, entry.match.arguments["N"]) == (8.25, "1.000")


@pytest.mark.parametrize(("content", "flags"), [(b"space: {BLOCK: [512, 2,048]}", []), (b"seed: 0", ["BLOCK=1,024"])])
def test_a_thousands_comma_does_not_make_two_values(tmp_path, content, flags):
    with pytest.raises(InputError, match=r"BLOCK has the value 0\d\d.*thousands separator"):
        read_overrides(config_from(tmp_path, content), [], flags)


OTHER_FILES = {
    "._own.yaml": b"\0\5\26\7\0\2\0\0Mac OS X\xff",
    "._scale-01234567-NVIDIA-H100-triton3.6.0.yaml": b"\0\5\26\7",
    "empty.yaml": b"",
    "list.yml": b"- a\n- b\n",
    "documents.yaml": b"kind: Pod\n---\nkind: Service\n",
    "aliases.yaml": b"base: &a {mode: 0644}\njob: *a\n",
    "template.yaml": b"{{- if .Values.on }}\nname: !Ref caf\xe9\n",
    "index.yaml": b"apiVersion: v1\nentries: {}\n",
    "svm.yaml": b"kernel: rbf\ngamma: 0.1\n",
    "logging.yaml": b"format: json\nlevel: info\n",
    "model.yaml": b"arch: resnet\ngpu: 0\n",
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_folders_other_files_are_passed_over(tmp_path, saving):
    preset = preset_from(tmp_path, SAVINGS[saving](PRESET))
    for name, content in OTHER_FILES.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "folder.yaml").mkdir()
    (tmp_path / ".#own.yaml").symlink_to("nobody@nowhere")
    assert copy_presets(tmp_path, tmp_path / "copy") == read_presets(tmp_path / "copy") == [preset]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("scale-01234567-NVIDIA-H100-triton3.6.0.yaml", ""),
        ("broken.yaml", "format: 1\nkern"),
        ("broken.yaml", "kernel: [scale"),
        ("broken.yaml", "<<<<<<< HEAD\n" + PRESET),
        ("broken.yaml", PRESET.replace("format: 1\n", "")),
        ("broken.yaml", "\t" + PRESET.replace("\n", "\n\t")),
    ],
    ids=["emptied", "cut", "bracket", "conflict", "no format", "tabs"],
)
def test_a_broken_preset_in_a_folder_is_an_error(tmp_path, name, content):
    preset_from(tmp_path, PRESET.encode())
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=name):
        read_presets(tmp_path)


def test_a_shipped_name_yields_only_to_presets_of_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := Path("examples")).mkdir()
    (folder / "job.yaml").write_text("steps: 3")
    Path("liger").write_text("#!/bin/sh")
    assert [locate(Path(name)) for name in ("examples", "liger")] == [SHIPPED / "examples", SHIPPED / "liger"]
    own = preset_from(folder, PRESET.encode())
    assert read_presets(folder) == [own]
    with pytest.raises(InputError, match="line 1: broken YAML"):
        (folder / "own.yaml").write_text("format: [")
        read_presets(folder)
