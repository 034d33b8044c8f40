"""Which families are tuned, in what order, and on which GPU."""

import functools
import re
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lowtune.capture.store import Capture
from lowtune.device.requests import make_context
from lowtune.lowering.triton_compat.functions import compiled_source
from lowtune.search.checkpoint import with_earlier_pick
from lowtune.session.families import Family, families
from lowtune.session.request import Request
from lowtune.session.session import Session
from lowtune.session.tasks import Prepared, check_request, prepare_one
from lowtune.session.tuner import Tuner
from lowtune.workers.pool import START_SECONDS, WorkerPool
from lowtune.workers.turns import take_turns

# How many families are tuned if the user neither names kernels nor sets a budget.
DEFAULT_LAUNCHES = 50
# Then, too, Inductor's kernels are begun for only this long, and only from this share of Triton's GPU time.
GENERATED_SECONDS, LEAST_SHARE = 130, 0.005
# The part of the budget for a family's far ends, whose searches start from the lead's winner.
REFINING = 0.3


def tune_in_order(request: Request, captures: Sequence[Capture], pool: WorkerPool, out: Path) -> Session:
    """Each GPU takes the next family as it comes free. GPUs beyond the number of families share their trials."""
    if request.command is not None:
        captures = [with_earlier_pick(out, capture) for capture in captures]
    if request.gpu and any(capture.manifest.has_real_values for capture in captures):
        pool.device.submit(make_context, seconds=START_SECONDS)
    # An entry for many sizes is chosen by times.
    found = families(captures, request.target, are_apart=request.config.objective == "energy")
    check_request(request, [family.lead for family in found], pool)
    schedule = _Schedule(request, Session(request, out, found), found)
    parts = pool.split(min(len(found), request.config.launches or len(found)))
    take_turns([functools.partial(schedule.work, part) for part in parts])
    return schedule.session


class _Schedule:
    def __init__(self, request: Request, session: Session, found: Sequence[Family]) -> None:
        self._request, self.session, self._queue = request, session, deque(found)
        # Those under way count as tuned.
        self._started, self._tuned = time.monotonic(), 0

    def work(self, pool: WorkerPool) -> None:
        request, upcoming = self._request, None
        while self._queue and not (len(pool.parts) > 1 and any(part.is_stranded for part in pool.parts)):
            family = self._queue.popleft()
            tuner = Tuner(pool, request.config, request.target, request.gpu, family.share)
            if limit := self._limit_reached(family):
                self.session.leave(tuner, family, limit)
                # It was this family's, and a later one may still be tuned.
                upcoming = None
                continue
            self._tuned += 1
            prepared, upcoming = upcoming or prepare_one(request, pool, family.lead), None
            if self._queue and len(pool.parts) == 1 and tuner.measures(family.lead.manifest):
                # It may fail only for want of the memory that this launch holds, so a failure is not kept.
                upcoming = (
                    ahead if isinstance(ahead := prepare_one(request, pool, self._queue[0].lead), tuple) else None
                )
            is_tuned = self._tune_lead(replace(tuner, upcoming=upcoming), family, prepared)
            del prepared
            self._tune_rest(tuner, family, is_tuned)
        pool.hand_over()

    def _tune_lead(self, tuner: Tuner, family: Family, prepared: Prepared | str) -> bool:
        is_tuned = self.session.tune(tuner, family.lead, prepared).verdict != "not tuned"
        self._tuned -= not is_tuned
        return is_tuned

    def _tune_rest(self, tuner: Tuner, family: Family, has_lead: bool) -> None:
        # Where the lead cannot be tuned, as when it is too large, a smaller launch may be.
        if tuner.measures(family.lead.manifest) or not has_lead:
            brief = replace(tuner, config=tuner.config.model_copy(update={"time": REFINING * tuner.config.time}))
            for end in family.far_ends if has_lead else family.probes[1:3]:
                self.session.tune(brief, end, prepare_one(self._request, tuner.pool, end))
        if not (has_lead and _is_static(family)):
            self.session.generalise(tuner, family)

    def _limit_reached(self, family: Family) -> str | None:
        launches, total_time = self._request.config.launches, self._request.config.total_time
        if self._tuned and total_time and time.monotonic() - self._started >= total_time:
            return f"--total-time {total_time:g}"
        if not (launches or total_time or self._request.patterns) and family.lead.manifest.is_generated:
            if self._tuned and time.monotonic() - self._started >= GENERATED_SECONDS:
                return f"--total-time {GENERATED_SECONDS}"
            if (family.share or 1) < LEAST_SHARE:
                return f"which without --total-time ends at {LEAST_SHARE:.1%} of Triton's GPU time"
        launches = launches or (None if self._request.patterns or total_time else DEFAULT_LAUNCHES)
        return f"--launches {launches}" if launches and self._tuned >= launches else None


def _is_static(family: Family) -> bool:
    """Whether it is one launch of a generated kernel that has its sizes in its source, and so has no others."""
    lead = family.lead
    if len(family.members) > 1 or lead.usage.varied or not lead.manifest.is_generated:
        return False
    source = compiled_source(lead.kernel)
    return all(re.search(rf"^ +{name} = \d+$", source, re.MULTILINE) for name in lead.outline.integers)
