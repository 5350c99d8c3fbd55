"""Runs a workload beside its peers. A peer that is not installed, or data that is not there, gives None."""

import statistics
import time
import timeit
from contextlib import suppress

from benchmarks.sizes import scaled

from .results import FigureResult, RaceResult, RivalResult

OURS = "streamridge"
SAMPLE_MICROSECONDS = 60_000
SECONDS_PER_ROUND = 0.4


def settle():
    """Wait for the last side's threads to stop spinning, so that they take no core from the next side."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.012)  # longer than the scheduler's tick, at which other threads' time is booked
        if time.process_time() - before < 0.001:
            return


def checked_job(race, name, prepare, data):
    """Checking also warms the job up."""
    job = prepare(data)
    try:
        job.check()
    except AssertionError as wrong:
        raise SystemExit(f"{race.name}: {name}: {wrong}") from wrong
    return job


def sample(job):
    """Seconds for one run, from as many runs in a row as fill a sample."""
    settle()
    timer, times = timeit.Timer(job.run), []
    while sum(times) < scaled(SAMPLE_MICROSECONDS) / 1e6:
        times.append(timer.timeit(1))
    return statistics.fmean(times)


def alternate(jobs, rounds):
    """Each job's median over rounds in which the jobs take turns. A slow job sits out once it has had its time."""
    samples = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            if sum(samples[name]) < rounds * SECONDS_PER_ROUND:
                samples[name].append(sample(job))
    return {name: statistics.median(times) for name, times in samples.items()}


def run_race(race, rivals, rounds):
    data = race.data()
    jobs = {OURS: checked_job(race, OURS, race.ours, data)}
    for rival in rivals:
        with suppress(ModuleNotFoundError):
            jobs[rival.side.name] = checked_job(race, *rival.side, data)
    seconds = {name: median / race.calls(data) for name, median in alternate(jobs, rounds).items()}
    results = [RivalResult(side.name, seconds.get(side.name), faster, within) for side, faster, within in rivals]
    return RaceResult(race.name, seconds[OURS], results, race.work(data) if race.work else None)


def value_or_none(measure):
    with suppress(ModuleNotFoundError, FileNotFoundError):
        return measure()
    return None


def run_figure(figure):
    value = value_or_none(figure.measure)
    beside = {name: value_or_none(measure) for name, measure in figure.beside.items()}
    present = {name: other for name, other in beside.items() if other is not None}
    return FigureResult(figure.name, figure.unit, value, beside, None if value is None else figure.goal(present))
