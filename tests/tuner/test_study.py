"""The study, on made-up costs."""

import math
from dataclasses import replace

import pytest

from lowtune.config import load_config
from lowtune.lowering.targets import find_target
from lowtune.search.blocks import TileLimit
from lowtune.search.budget import outgrows, within_host_pace
from lowtune.search.local_search import LocalSearch
from lowtune.search.space import Space
from lowtune.search.study import Study


def explore(tmp_path, dimensions, cost, trials, sampler="guided", **fields):
    space = Space(dimensions, {}, {}, {name: values[0] for name, values in dimensions.items()}, **fields)
    study = Study(space, load_config([], find_target("h100"), sampler=sampler))
    seen = []
    while len(seen) < trials and (proposal := study.ask()):
        seen.append(proposal.changes)
        study.tell(proposal, cost(proposal.changes))
    return seen


def test_gains_that_add_up_are_combined(tmp_path):
    gains = {("a", 2): 0.8, ("c", 1): 0.9, ("f", 3): 0.9}

    def cost(changes):
        total = 1.0
        for change in changes.items():
            total *= gains.get(change, 1.3)
        return total

    seen = explore(tmp_path, {name: ["auto", 1, 2, 3, 4] for name in "abcdefg"}, cost, 40)
    assert {"a": 2, "c": 1, "f": 3} in seen


@pytest.mark.parametrize("sampler", ["guided", "tpe", "gp", "random"])
def test_a_small_space_is_used_up_with_no_repeat_even_when_all_fails(tmp_path, sampler):
    seen = explore(tmp_path, {"a": [0, 1], "b": [0, 1]}, lambda _: None, 99, sampler)
    assert sorted(map(sorted, seen)) == [["a"], ["a", "b"], ["b"]]


def test_the_authors_configs_come_first_and_tied_ones_are_not_mixed(tmp_path):
    configs = [{"M": 64, "N": 64}, {"M": 128, "N": 32}]
    dimensions = {"M": [64, 128], "N": [64, 32], "a": [0, 1]}
    seen = explore(tmp_path, dimensions, lambda _: 1.0, 99, seeds=configs, permitted=configs)
    assert seen[0] == configs[1]
    assert all(("M" in changes) == ("N" in changes) for changes in seen)


def test_a_move_on_one_argument_follows_what_it_did_for_the_kernel():
    names = ("cache", "cache.X", "cache.Y")
    space = Space({name: ["auto", "idle", "good"] for name in names}, {}, {}, dict.fromkeys(names, "auto"))
    search, tried = LocalSearch(space, seed=0), []
    for _ in range(5):
        point = search.propose()
        tried.append(space.changes(point))
        search.learn(point, 0.9 if "good" in point.values() else 1.0)
    assert tried[1:3] == [{"cache": "idle"}, {"cache": "good"}]
    assert [set(changes.values()) for changes in tried[3:]] == [{"good"}, {"good"}]


def test_a_neutral_move_is_tried_on_the_new_best_before_more_values_of_a_losing_knob():
    dimensions = {"neutral": [0, 1], "losing": [0, 1, 2, 3], "winning": [0, 1]}
    space = Space(dimensions, {}, {}, dict.fromkeys(dimensions, 0))
    search, tried = LocalSearch(space, seed=0), []
    for _ in range(5):
        point = search.propose()
        tried.append(space.changes(point))
        search.learn(point, (1 + point["neutral"] / 200) * (1 + point["losing"]) * (1 - point["winning"] / 10))
    assert tried[-1] == {"neutral": 1, "winning": 1}


def test_a_move_whose_result_is_awaited_is_not_proposed_again():
    dimensions = {"slow": [0, 1], "quick": [0, 1], "other": [0, 1]}
    search = LocalSearch(Space(dimensions, {}, {}, dict.fromkeys(dimensions, 0)), seed=0)
    start, _, quick = (search.propose() for _ in range(3))
    search.learn(start, 1.0)
    search.learn(quick, 0.5)
    assert search.propose() == {"slow": 0, "quick": 1, "other": 1}


def test_a_mild_loss_is_tried_again_after_a_large_gain():
    dimensions = {"a": [0, 1], "b": [0, 1], **{name: [0, 1, 2, 3] for name in "cdef"}}
    space = Space(dimensions, {}, {}, dict.fromkeys(dimensions, 0))
    search, tried = LocalSearch(space, seed=0), []
    for _ in range(4):
        point = search.propose()
        tried.append(space.changes(point))
        search.learn(point, {(1, 0): 1.1, (0, 1): 0.8}.get((point["a"], point["b"]), 1.0))
    assert tried[-1] == {"a": 1, "b": 1}


def test_a_team_is_tried_on_the_best_of_the_authors_configs(tmp_path):
    dimensions = {"M": [1, 2, 3, 4, 5, 6], **{name: [0, 1, 2, 3] for name in "abcdef"}}
    team = {"d": 3, "e": 3, "f": 3}

    def cost(changes):
        return 0.5 if changes == team | {"M": 3} else changes.get("M", 1) * 1.2 ** len(changes.keys() - {"M"})

    seen = explore(tmp_path, dimensions, cost, 12, seeds=[{"M": size} for size in range(1, 7)], joint_moves=[team])
    assert [changes.get("M", 1) for changes in seen if team.items() <= changes.items()][:4] == [1, 2, 3, 4]


def test_a_knob_that_slows_the_host_is_left_out_for_a_short_kernel():
    dimensions = {"tma": ["auto", "on"], "tma.X": ["auto", "on"], "persistent": ["auto", 1]}
    space = Space(dimensions, {}, {}, dict.fromkeys(dimensions, "auto"), joint_moves=[{"tma": "on", "persistent": 1}])
    short = within_host_pace(space, 10, set())
    assert short.dimensions == {"tma": ["auto"], "tma.X": ["auto"], "persistent": ["auto", 1]}
    assert (short.joint_moves, set(short.fixed)) == ([{"persistent": 1}], {"tma", "tma.X"})
    assert within_host_pace(space, 100, set()) == within_host_pace(space, 10, {"tma.X"}) == space
    assert within_host_pace(replace(space, named=frozenset({"tma"})), 10, set()).dimensions == dimensions


def test_each_knob_that_slows_the_host_has_its_own_shortest_kernel():
    dimensions = {"tma": ["auto", "on"], "split_k": ["auto", 4]}
    space = Space(dimensions, {}, {}, dict.fromkeys(dimensions, "auto"))
    assert [[*within_host_pace(space, us, set()).fixed] for us in (19, 20, 40)] == [["split_k", "tma"], ["tma"], []]
    assert [*within_host_pace(replace(space, named=frozenset({"split_k"})), 10, set()).fixed] == ["tma"]


def test_values_that_change_no_binary_are_seldom_compiled_again():
    dimensions = {name: [*range(6)] for name in "abcdefuvwxyz"}
    space = Space(dimensions, {}, {}, dict.fromkeys(dimensions, 0))
    study, binaries = Study(space, load_config([], find_target("h100"))), [(0,) * 6]
    for _ in range(260):
        proposal = study.ask()
        binary = tuple(proposal.point[name] for name in "abcdef")
        study.tell(proposal, 1.0, binary in binaries)
        binaries.append(binary)
    # Each of the 30 idle values costs one compilation.
    assert len(binaries) - len(set(binaries)) < 30 + 30


def test_blocks_and_warps_climb_a_ridge_that_no_single_move_can(tmp_path):
    dimensions = {name: [start, *(2**n for n in range(10) if 2**n != start)] for name, start in [("X", 2), ("R", 256)]}
    dimensions |= {"num_warps": [4, 2, 8], **{name: ["auto", *"uvwxyz"] for name in "abcdef"}}

    def cost(changes):
        x, r = math.log2(changes.get("X", 2)), math.log2(changes.get("R", 256))
        return (1 + abs(x + r - 9)) * (1 + abs(x - 7) / 10) / 1.6

    seen = explore(tmp_path, dimensions, cost, 60, tile_limit=TileLimit(("X", "R"), 2**20))
    assert any(each.items() >= {"X": 128, "R": 4}.items() for each in seen)


def test_values_beyond_a_loss_and_those_of_an_idle_knob_wait(tmp_path):
    dimensions = {"size": [8, 4, 2, 1, 16], "idle": ["auto", *"uvwxyz"], "late": ["auto", 1, 2, 3, 4, 5]}

    def cost(changes):
        return {4: 1.1, 2: 1.2, 1: 1.3}.get(changes.get("size"), 1) * (1.02 if "late" in changes else 1)

    seen = explore(tmp_path, dimensions, cost, 9)
    assert [each["size"] for each in seen if "size" in each] == [4, 16] and sum("idle" in each for each in seen) == 2


def test_what_is_no_smaller_than_an_overflow_is_known_to_overflow():
    known = {"M": 128, "N": 256, "num_stages": 4, "num_warps": 8, "load_cache.A": "auto", "tma": "auto"}
    larger = [{"M": 256}, {"num_stages": 5, "load_cache.A": "cg"}]
    others = [{"M": 256, "N": 128}, {"num_stages": 3}, {"num_warps": 16}, {"tma": "on"}]
    assert [each for each in larger + others if outgrows(known | each, known)] == larger


def test_gains_that_were_found_side_by_side_are_tried_together_next():
    dimensions = {name: [0, 1] for name in "abcd"}
    space = Space(dimensions, {}, {}, dict.fromkeys(dimensions, 0))
    search = LocalSearch(space, seed=0)
    for point in [search.propose() for _ in range(5)]:
        search.learn(point, 0.9 ** (point["a"] + point["b"] + point["d"]) * 1.1 ** point["c"])
    assert space.changes(search.propose()) == {"a": 1, "b": 1, "d": 1}


def test_a_rival_gets_the_single_gain_that_it_lacks(tmp_path):
    dimensions = {name: [0, 1, 2, 3] for name in "abcdefgh"}

    def cost(changes):
        is_team = changes.items() >= {"g": 3, "h": 3}.items()
        return (0.85 if changes.get("a") == 1 else 1) * (0.93 if is_team else 1.3 ** len(changes.keys() - {"a"}))

    search = LocalSearch(space := Space(dimensions, {}, {}, dict.fromkeys(dimensions, 0)), seed=0)
    for changes in ({}, {"a": 1}, {"g": 3, "h": 3}):
        search.adopt(space.point(changes))
        search.learn(space.point(changes), cost(changes))
    assert space.changes(search.propose()) == {"a": 1, "g": 3, "h": 3}


def test_a_heavy_loss_one_way_says_nothing_of_the_other_way(tmp_path):
    dimensions = {"num_warps": [4, 2, 8, 1], "other": [0, "x", "y", "z"]}
    seen = explore(tmp_path, dimensions, lambda changes: 3 if changes.get("num_warps") == 2 else 1, 3)
    assert seen == [{"num_warps": 2}, {"other": "x"}, {"num_warps": 8}]


def test_a_minor_knobs_later_values_wait_for_the_others(tmp_path):
    dimensions = {"load_cache": ["auto", "two_pass", "prefetch"], "num_stages": [3, 4, 2, 5, 6]}
    assert explore(tmp_path, dimensions, lambda _: 1, 6)[-1] == {"load_cache": "prefetch"}


def test_fused_programs_are_tried_with_more_warps(tmp_path):
    dimensions = {"program_fusion": ["auto", 4, 8, 2], "num_warps": [4, 2, 8], **{n: [*"uvwxyz"] for n in "abc"}}

    def cost(changes):
        shape = changes.get("program_fusion"), changes.get("num_warps")
        return {(None, None): 1, (4, None): 0.8, (8, 8): 0.5}.get(shape, 1.5)

    assert {"program_fusion": 8, "num_warps": 8} in explore(tmp_path, dimensions, cost, 9)


def test_favoured_values_come_first():
    dimensions = {name: [0, 1, 2, 3] for name in "abc"}
    study = Study(Space(dimensions, {}, {}, dict.fromkeys(dimensions, 0)), load_config([], find_target("h100")))
    study.favour([("c", 3), ("no such", 1)])
    assert study.ask().changes == {"c": 3}
