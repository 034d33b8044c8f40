"""Which constexprs are searched and how far, and the user's constraints between parameters."""

import json
import textwrap

import pytest

from lowtune import InputError
from lowtune.config import load_config
from lowtune.constraints import holds, parse
from lowtune.lowering.targets import find_target
from lowtune.search.space import Space
from lowtune.search.study import Study
from support.cli import lowtune, lowtune_json

PROGRAM = """
    import torch, triton, triton.language as tl

    def tuned(name, values, **options):
        return triton.autotune([triton.Config({name: value}) for value in values], key=[], **options)

    @triton.jit
    def sums(X, Y, n, ROWS: tl.constexpr, STEP: tl.constexpr, POWER: tl.constexpr, Lengths):
        rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
        total = tl.zeros((ROWS,), tl.float32)
        for start in range(0, n if Lengths is None else tl.load(Lengths), STEP):
            total += tl.sum(tl.load(X + rows[:, None] * n + start + tl.arange(0, STEP)[None, :]), 1)
        tl.store(Y + rows, total * POWER)

    def launch(n, wrapper, grid, Lengths=None, **given):
        wrapper(sums)[grid](torch.ones(256, n), torch.ones(256), n, Lengths=Lengths, **given)

    following = lambda meta: (256 // meta["ROWS"],)
    launch(512, tuned("ROWS", (8, 32)), following, STEP=64, POWER=2)
    launch(1024, tuned("STEP", (32, 64)), (32,), ROWS=8, POWER=2)
    launch(1536, tuned("ROWS", (8, 32)), (8,), STEP=64, POWER=2)
    launch(2048, tuned("POWER", (2, 4)), following, ROWS=8, STEP=64)
    launch(2560, tuned("STEP", (32, 64)), (32,), torch.tensor([64]), ROWS=8, POWER=2)
    pruning = {"early_config_prune": lambda configs, *_, **__: configs}
    launch(3072, tuned("ROWS", (8, 32), prune_configs_by=pruning), following, STEP=64, POWER=2)
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("space")
    (folder / "main.py").write_text(textwrap.dedent(PROGRAM))
    first = lowtune_json("capture", "--out", "saved", "main.py", cwd=folder)[0]
    (folder / "first").symlink_to(folder / first["folder"])
    return folder


def test_the_authors_values_and_proved_ones_are_searched_and_the_rest_can_be_named(home):
    launches = lowtune_json("knobs", "saved", cwd=home)
    offers = [
        {each["name"]: each["values"] for each in launch["knobs"] if each["name"].isupper()} for launch in launches
    ]
    rows, steps = {"ROWS": [8, 32, 16, 64, 4]}, {"STEP": [64, 128, 32, 256, 16]}
    assert offers == [
        rows | steps,
        {"STEP": [32, 64, 128, 16]},
        {"ROWS": [8, 32], "STEP": [*steps["STEP"], 512, 1024]},
        {"ROWS": [8, 16, 4, 32]} | steps | {"POWER": [2, 4]},
        {"STEP": [32, 64]},
        rows | steps,
    ]
    reason = {each["name"]: each["reason"] for each in launches[1]["fixed"]}["ROWS"]
    assert "not proved: its grid does not follow" in reason and "--space ROWS=4,8,16" in reason
    assert "the host cannot know where the loop ends" in launches[4]["knobs"][0]["note"]


def test_every_trial_keeps_the_constraints_of_the_file_and_the_flag(home):
    (home / "search.yaml").write_text(
        "space: {ROWS: [4, 8, 16, 64], STEP: [16, 64, 256, 1024]}\nconstraints: rows * STEP == 1024\n"
    )
    flags = "--config", "search.yaml", "--constraint", "n % STEP == 0 and vector_width in (auto, 64)"
    (result,) = lowtune_json("tune", "--trials", 10, "--time", 300, *flags, "first", cwd=home)
    tried = [{"ROWS": 8, "STEP": 64} | trial["changes"] for trial in result["history"][1:]]
    assert len(tried) == 9
    assert {(each["ROWS"], each["STEP"]) for each in tried} <= {(16, 64), (64, 16), (4, 256)}
    assert {each.get("vector_width", 64) for each in tried} == {64}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--constraint", "ROWS * COLUMNS < 9"), "no knob, constexpr or number of sums"),
        (("--constraint", "ROWS > 1000"), "no candidate for sums satisfies"),
        (("--constraint", "ROWS > 1 or STEP"), "uses STEP as a condition"),
        (("--constraint", "ROWS = 8"), "cannot be read"),
        (("--constraint", "open('x')"), "not allowed"),
        (("--exact", "--rtol", "0.1"), "choose one"),
        (("--atol", "-1"), "atol"),
        (("--reference", "absent.py"), "no such reference file"),
        (("--reference", "answers.py:sun"), "did you mean 'sum'"),
        (("--reference", "answers.py"), "no function called sums"),
        (("--skip", "1"), "need a program"),
    ],
)
def test_bad_input_names_its_cause(home, words, message):
    (home / "answers.py").write_text("def sum(X):\n    return X.sum(1)\n")
    assert message in lowtune("tune", *words, "first", cwd=home, code=2).stderr


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("16 <= B < 64", True),
        ("B // 3 + 1 == 11 and not B % 5 == 0", True),
        ("loop_stages.2 > 2 or B / 0.5 < 0", True),
        ("layout != 'direct'", False),
        ("B not in [16, 32]", False),
        ("width * B > 9000", True),
        ("width == 64", False),
        ("width <= 64 and B < 8", False),
        ("not width > 64", True),
        ("switch == True and switch != 'off'", True),
        ("B % (B - 32) == 0", False),
        ("switch and not False", True),
        ("not switch or B > 32", False),
        ("width and not width", True),
        ("B in (16,32,128)", True),
        ("(B, layout) in ((32, 'direct'), (64, 'wide'))", True),
        ("(B, loop_stages.2) != (32, 3)", False),
        ("(B > 8) + (B > 16) <= 1", False),
    ],
)
def test_a_constraints_meaning(text, expected):
    assert holds(text, {"B": 32, "loop_stages.2": 3, "layout": "direct", "width": "auto", "switch": "on"}) is expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("B <= 2,000", "comma inside a number"),
        ("B in (1,024, 2,048)", "comma inside a number"),
        ("B <= 2,500", "is a list, because of its comma"),
        ("A <= 64, B <= 64", "join conditions with `and`"),
        ("B in 64, 128", "after `in` in brackets"),
        ("B <= 64,", "is a list"),
        ("[B <= 64]", "as a condition"),
        ("A > 1 and (A < 9, B < 9)", "as a condition"),
        ("64", "uses `64` as a condition"),
        ("'B <= 64'", "as a condition"),
        ("A * B", "uses `A * B` as a condition"),
        ("not A % B", "uses `A % B` as a condition"),
        ("-B", "uses `-B` as a condition"),
        ("B == 64 or 128", "uses `128` as a condition"),
        ("B == (64 or 128)", "uses `64` as a condition"),
        ("tma == on or auto", "uses `auto` as a condition"),
        ("tma == auto or ON", "uses `ON` as a condition"),
        ("B != (64, 128)", "cannot compare `B` with `(64, 128)`"),
        ("(A, B) <= (64, 64)", "cannot compare"),
        ("(A, B) in (64, 128)", "cannot compare `(A, B)` with `64`"),
        ("B in (64)", "needs a list after `in`"),
        ("layout in 'wide'", "needs a list after `in`"),
        ("B <= (2,500) * 2", "arithmetic on a list"),
    ],
)
def test_a_constraint_must_be_true_or_false(text, cause):
    with pytest.raises(InputError) as raised:
        parse(text)
    assert cause in str(raised.value)


@pytest.mark.parametrize("text", ["B", "not B", "B > 0 or B", "layout == wide or direct"])
def test_a_name_alone_must_be_true_or_false(text):
    with pytest.raises(InputError, match="is neither true nor false"):
        holds(text, {"B": 1, "layout": "wide", "wide": "wide", "direct": "direct"})


@pytest.mark.parametrize("rules", ["B in (64, 128)", "A > 1, B in 64, 128", "B <= 2,500", "B <= 2,500 or A > 1"])
def test_a_rule_that_yaml_splits_at_its_comma_is_refused(rules, tmp_path):
    path = tmp_path / "search.yaml"
    path.write_text(f"constraints: [{rules}]\n")
    with pytest.raises(InputError, match=r"line 1: .* YAML splits at each comma"):
        load_config([str(path)], find_target("h100"))
    path.write_text("constraints: [A <= 64, 2 * B <= 64, 'B in (16, 32)']\n")
    assert len(load_config([str(path)], find_target("h100")).constraints) == 3


@pytest.mark.parametrize(
    "text", ["9 ** 9 ** 9", "'a' * 10000000000", "(" * 140 + ")" * 139, "B + " * 999 + "1", "B[0]"]
)
def test_a_constraint_cannot_run_away(text):
    with pytest.raises(InputError):
        holds(text, {"B": 1})


@pytest.mark.parametrize("sampler", ["guided", "tpe", "random"])
def test_each_sampler_finds_the_few_points_that_are_allowed(sampler, tmp_path):
    names = "ABC"
    dimensions = {name: list(range(1, 9)) for name in names}
    spellings = dict(zip(names, names, strict=True))
    space = Space(dimensions, {}, {}, dict.fromkeys(names, 1), constraints=["A == B == C"], spellings=spellings)
    study, points = Study(space, load_config([], find_target("h100"), sampler=sampler)), []
    while proposal := study.ask():
        points.append(json.dumps(list(proposal.point.values())))
        study.tell(proposal, 1.0)
    assert len(points) == len(set(points)) >= 5
    assert set(points) <= {json.dumps([size] * 3) for size in range(2, 9)}
