"""A search over a recorded space. Each candidate's time is looked up, so it needs neither a GPU nor a compiler."""

import time
from collections import deque
from collections.abc import Iterator

from lowtune.config import SearchConfig
from lowtune.profiles.recording import Recording, Row
from lowtune.profiles.runs import LaunchResult, Trial, ranked
from lowtune.search.space import Space
from lowtune.search.study import Proposal, Study

UNRECORDED = Row(values=[], status="refused")


def replayed_trials(recording: Recording, config: SearchConfig) -> Iterator[Trial]:
    """As in a real search, `workers` candidates are under way at once, and a known binary is no new trial.

    A candidate that the recording lacks costs a trial, and counts as no better than the best so far.
    """
    shipped = {name: values[0] for name, values in recording.dimensions.items()}
    space = Space(
        recording.dimensions,
        {},
        {},
        shipped,
        recording.seeds,
        joint_moves=recording.joint_moves,
        proved=recording.proved,
    )
    study, best = Study(space, config), 1.0
    rows = {tuple(row.values): row for row in recording.rows}
    seen, number, started = {rows[tuple(shipped.values())].identity}, 0, time.monotonic()
    yield Trial(number=0, seconds=0, changes={}, status="ok", cost=1.0)
    under_way = deque[Proposal]()
    while number + 1 < config.trials:
        while len(under_way) < (config.workers or 1) and (proposal := study.ask()):
            under_way.append(proposal)
        if not under_way:
            return
        proposal = under_way.popleft()
        row = rows.get(tuple(proposal.point[name] for name in shipped), UNRECORDED)
        is_repeat = row.identity is not None and row.identity in seen
        study.tell(proposal, best if row is UNRECORDED else row.cost, is_repeat)
        best = min(best, row.cost or best)
        if not is_repeat:
            seen.add(row.identity)
            number += 1
            facts = {"number": number, "seconds": round(time.monotonic() - started, 3), "changes": proposal.changes}
            facts["message"] = "the recording has no time for it" * (row is UNRECORDED)
            yield Trial.model_validate((vars(row.resources) if row.resources else {}) | vars(row) | facts)


def replay(recording: Recording, config: SearchConfig) -> LaunchResult:
    history = list(replayed_trials(recording, config))
    best = ranked(history)[0]
    is_gain = (best.cost or 1) * (1 + config.min_gain) < 1
    cost, changes = (best.cost or 1, best.changes) if is_gain else (1.0, {})
    return LaunchResult(
        kernel=recording.kernel,
        arguments=recording.arguments,
        target=recording.arch,
        gpu=recording.gpu,
        evidence="recorded",
        verdict="gain" if is_gain else "no gain",
        reason="" if is_gain else f"no candidate that was tried gained {config.min_gain:.0%}",
        baseline_us=recording.baseline_us,
        best_us=round(recording.baseline_us * cost, 2),
        speedup=round(1 / cost, 3),
        config=changes,
        changes=changes,
        shipped={name: recording.dimensions[name][0] for name in changes},
        trials=len(history),
        history=history,
        seconds=history[-1].seconds,
    )
