"""Our side of every workload, as asv benchmarks whose one parameter is the workload's name."""

import math
from functools import cache

from .sizes import profile_name
from .workloads import FIGURES, RACES

# asv compares only results of one version. Raise the number when a change to a workload makes old ones unfit.
version = f"1-{profile_name()}"
timeout = 600

WORKLOADS = {workload.name: workload for group in (RACES | FIGURES).values() for workload in group}


@cache
def warm_job(name):
    """asv sets up before every sample, and gives each name a process of its own."""
    race = WORKLOADS[name]
    job = race.ours(race.data())
    job.run()
    return job


class Speed:
    """Seconds for one run, which for small calls is a few hundred or thousand of them."""

    params = [race.name for races in RACES.values() for race in races]
    param_names = ["workload"]
    rounds = 1
    repeat = (5, 20, 2.0)

    def setup(self, name):
        self.job = warm_job(name)

    def time_run(self, name):
        self.job.run()


class Memory:
    """The whole process, data included."""

    params = ["bulk p=20", "bulk p=1000", "frame, polars p=20", "sparse 1,000,000 x 2,000", "1,000 keys p=20"]
    param_names = ["workload"]

    def peakmem_run(self, name):
        warm_job(name).run()


def tracker(unit):
    def track(name):
        try:
            return WORKLOADS[name].measure()
        except FileNotFoundError:
            return math.nan  # asv's "n/a": the reference data is not part of a clone

    track.params = [figure.name for figures in FIGURES.values() for figure in figures if figure.unit == unit]
    track.param_names = ["workload"]
    track.unit = unit
    track.__name__ = f"track_{unit}"
    return track


track_seconds = tracker("seconds")
track_megabytes = tracker("MB")
track_digits = tracker("digits")
