"""Our side of every workload, as asv benchmarks whose one parameter is the workload's name."""

import math
from functools import cache
from itertools import chain

from .sizes import profile_name
from .workloads import FIGURES, RACES

# asv compares only results of one version. Raise the number when a change to a workload makes old ones unfit.
version = f"2-{profile_name()}"
timeout = 600

WORKLOADS = {workload.name: workload for workload in chain(*RACES.values(), *FIGURES.values())}


@cache
def warm_job(name):
    """asv sets up before every sample, and gives each name a process of its own."""
    race = WORKLOADS[name]
    job = race.ours(race.data())
    job.run()
    return job


def over(names, benchmark):
    benchmark.params, benchmark.param_names = list(names), ["workload"]
    return benchmark


def timed(heading):
    """Seconds for one run, which for small calls is up to a few thousand of them."""

    def time(name):
        warm_job(name).run()

    time.__name__ = "time_" + heading.lower().replace(" ", "_")
    time.setup, time.rounds, time.repeat = warm_job, 2, (3, 20, 1.0)
    return over((race.name for race in RACES[heading]), time)


def tracked(unit):
    def track(name):
        try:
            return WORKLOADS[name].measure()
        except FileNotFoundError:
            return math.nan  # asv's "n/a": the reference data is not part of a clone

    track.__name__, track.unit = f"track_{unit}", unit
    return over((figure.name for figure in chain(*FIGURES.values()) if figure.unit == unit), track)


def peakmem_run(name):
    """The whole process, data included."""
    warm_job(name).run()


over(["bulk p=20", "bulk p=1000", "frame, polars p=20", "sparse 1,000,000 x 2,000", "1,000 keys p=20"], peakmem_run)

# asv finds benchmarks among a module's names. One for each table keeps its graphs readable.
UNITS = dict.fromkeys(figure.unit for figure in chain(*FIGURES.values()))
globals().update({each.__name__: each for each in [*map(timed, RACES), *map(tracked, UNITS)]})
