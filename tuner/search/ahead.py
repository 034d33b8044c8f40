"""Gives idle compile workers what will soon be asked of them, while the GPU holds everything else up."""

import contextlib
import itertools
from collections.abc import Iterable

from lowtune.launch.settings import Settings
from lowtune.search.config import SearchConfig
from lowtune.search.space import Space
from lowtune.search.study import Study
from lowtune.search.subject import Subject
from lowtune.workers.compiling import Job, fill_cache
from lowtune.workers.crew import Crew

# Later proposals depend on the first times.
FIRST_PROPOSALS_EACH = 3


def compile_first_proposals(subject: Subject, space: Space, config: SearchConfig, crew: Crew) -> None:
    """A study proposes alike until it is told a cost, so the real one will find these in the cache."""
    # A worker on another machine fills no cache that the search reads.
    if any(worker.mask is None for worker in crew.helpers):
        return
    study, count = Study(space, config, None), len(crew.helpers)
    proposals = itertools.islice(iter(study.ask, None), min(FIRST_PROPOSALS_EACH * count, config.trials - 1))
    jobs = jobs_for(subject, (proposal.changes for proposal in proposals))
    crew.begin(fill_cache, [jobs[first::count] for first in range(min(count, len(jobs)))], config.compile_timeout)


def jobs_for(subject: Subject, field: Iterable[Settings]) -> list[Job]:
    jobs = []
    for changes in field:
        # The user's grid, heuristics or hooks may have no answer for these values.
        with contextlib.suppress(Exception):
            jobs.append(subject.job(changes))
    return jobs
