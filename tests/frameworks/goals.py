"""What the proxy promises an application. Each function lists how a run falls short of that."""

import os
import statistics
from collections.abc import Iterator

from applications import Application, Case
from fleet import Answer
from scenarios import Run

# Times depend on the machine, so the checks that every change must pass judge only builds and failures.
JUDGES_TIMES = not os.environ.get("FRAMEWORKS_UNTIMED")
# Seconds by which a request may be slower than promised, since everything shares a few cores.
SLACK = 0.3
# So many requests may be slow by chance. If a hot key's readers waited for its build, fifteen would be.
SLOW_BY_CHANCE = 4
# The proxy gives up on a build, and on a fetch that stalls a shared connection, after so many usual ones.
OVERDUE_BUILD = 2
OVERDUE_FETCH = 4


def slowest(answers: list[Answer]) -> float:
    return max(answer.seconds for answer in answers)


def median(answers: list[Answer]) -> float:
    return statistics.median(answer.seconds for answer in answers)


def herd_faults(application: Application, case: Case, run: Run, direct: Run) -> Iterator[str]:
    wait = 0 if application.starves_builder else application.build_time
    yield from _harm(application, run, direct, wait)
    allowed = case.herd_builds or application.herd
    if not 1 <= run.builds <= allowed:
        yield f"{run.builds} builds, where 1 to {allowed} are allowed"


def aftermath_faults(application: Application, case: Case, run: Run, direct: Run) -> Iterator[str]:
    """The value that is built just after a delete is in doubt. Its end is one more herd, and the last."""
    yield from _harm(application, run, direct, application.build_time)
    allowed = 2 * (case.herd_builds or application.herd)
    if not 1 <= run.builds <= allowed:
        yield f"{run.builds} builds, where 1 to {allowed} are allowed"


def expiry_faults(application: Application, case: Case, run: Run, direct: Run) -> Iterator[str]:
    if case.renewal_builds is None:
        yield from herd_faults(application, case, run, direct)
        return
    yield from _harm(application, run, direct, wait=0)
    if not min(1, case.renewal_builds) <= run.builds <= case.renewal_builds:
        yield f"{run.builds} builds, where {case.renewal_builds} should renew the key"
    slow = sum(answer.seconds > application.build_time / 2 for answer in (*run.herd, *run.stored))
    if JUDGES_TIMES and slow - run.builds > SLOW_BY_CHANCE:
        yield f"{slow - run.builds} requests waited"


def stuck_origin_faults(application: Application, _: Case, run: Run, direct: Run) -> Iterator[str]:
    """The readers of the stuck origin may fail. The others are stalled once, for about a second."""
    if failures := [answer.text for answer in run.stored if answer.failed]:
        yield f"{len(failures)} requests for stored rows {failures[0]}"
    yield from _slower("stored row", run.stored, direct.stored, OVERDUE_FETCH * application.build_time)
    if JUDGES_TIMES and median(run.stored) > median(direct.stored) + SLACK:
        yield f"half of the requests for stored rows took over {median(run.stored):.2f} s"


def _harm(application: Application, run: Run, direct: Run, wait: float) -> Iterator[str]:
    """`wait` is the seconds that the proxy may add to a request."""
    if len(failures := run.failures()) > len(direct.failures()):
        yield f"{len(failures)} requests {failures[0]}"
    yield from _slower("hot row", run.herd, direct.herd, wait)
    yield from _slower("stored row", run.stored, direct.stored, wait)
    # The second reader of a missing row cannot be told from a herd until the first one's build is overdue.
    yield from _slower("missing row", run.missing, direct.missing, OVERDUE_BUILD * application.build_time)


def _slower(name: str, ours: list[Answer], theirs: list[Answer], wait: float) -> Iterator[str]:
    if JUDGES_TIMES and slowest(ours) > slowest(theirs) + wait + SLACK:
        yield f"a request for a {name} took {slowest(ours):.2f} s, against {slowest(theirs):.2f} s directly"
