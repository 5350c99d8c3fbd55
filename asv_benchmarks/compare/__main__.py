"""Compare streamridge with its peers and its targets. Each side's answer is checked before it is timed."""

import argparse
import json
import re
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from tqdm import tqdm

from benchmarks.sizes import profile_name
from benchmarks.workloads import FIGURES, RACES
from benchmarks.workloads.inputs import POLARS_ONLINE

from .ceilings import Ceilings, measure_ceilings
from .machine import describe_machine, others_clock, require_fair_blas
from .measuring import run_figure, run_race, settle
from .tables import figure_table, race_table

CHARTED = "Bulk fits"
NOBODY = "nobody"


class Parser(argparse.ArgumentParser):
    def error(self, message):
        self.exit(2, f"compare: error: {message}\n")


def pattern(text):
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from error


def parse(arguments):
    parser = Parser(prog="compare", description=__doc__)
    parser.add_argument(
        "rows", nargs="*", type=pattern, default=[""], help="regular expressions for row names or table headings"
    )
    parser.add_argument(
        "--against", type=pattern, default="", metavar="PATTERN", help=f"time only the rivals that match, or {NOBODY}"
    )
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side; fewer if slow (default: 5)")
    parser.add_argument("--list", action="store_true", help="name the rows and stop")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the measurements here")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the bulk fits here (.svg or .png)")
    options = parser.parse_args(arguments)
    options.races, options.figures = select(RACES, options.rows), select(FIGURES, options.rows)
    for wanted in options.rows:
        if not select(RACES | FIGURES, [wanted]):
            parser.error(f"no row matches {wanted!r}; --list names them")
    rivals = {rival.side.name for _, race in options.races for rival in race.rivals}
    if options.against not in ("", NOBODY) and not any(re.search(options.against, name) for name in rivals):
        parser.error(f"no rival in these rows matches {options.against!r}; expected one of {[*sorted(rivals), NOBODY]}")
    if options.chart and CHARTED not in dict(options.races):
        parser.error("--chart needs the bulk rows among those selected")
    return options


def select(groups, patterns):
    """The (heading, workload) pairs that any pattern matches."""
    pairs = [(heading, workload) for heading, group in groups.items() for workload in group]
    return [
        (heading, workload)
        for heading, workload in pairs
        if any(re.search(each, workload.name) or re.search(each, heading) for each in patterns)
    ]


def run_all(selected, run):
    results = {}
    progress = tqdm(selected, leave=False, disable=None)
    for heading, workload in progress:
        progress.set_description(workload.name)
        results.setdefault(heading, []).append(run(workload))
    return results


def run_races(options):
    """The ceilings are measured before and after, and the higher stands, so a busy moment cannot flatter us."""

    def run(race):
        rivals = [rival for rival in race.rivals if re.search(options.against, rival.side.name)]
        return run_race(race, rivals, options.rounds)

    if not any(race.work for _, race in options.races):
        return run_all(options.races, run), None
    before = measure_ceilings()
    races = run_all(options.races, run)
    settle()
    return races, Ceilings(*map(max, before, measure_ceilings()))


def print_report(machine, ceilings, races, figures):
    for subject, description in machine.items():
        print(f"- {subject}: {description}")
    if ceilings:
        reads, flops = (rate / 1e9 for rate in ceilings)
        print(f"- Ceilings: {reads:.1f} GB/s of reads, {flops:.0f} GFLOP/s of FMA")
    verdicts = Counter()
    for heading, group in races.items():
        print(f"\n### {heading}\n\n{race_table(group, ceilings)}")
        verdicts.update(race.verdict(rival, ceilings) for race in group for rival in race.rivals)
    for heading, group in figures.items():
        print(f"\n### {heading}\n\n{figure_table(group)}")
        verdicts.update(figure.verdict() for figure in group)
    print_footer(verdicts, {rival.name for group in races.values() for race in group for rival in race.rivals})


def print_footer(verdicts, rivals):
    met, missed, unchecked = verdicts["met"] + verdicts["met at the limit"], verdicts["missed"], verdicts["unchecked"]
    print(f"\nTargets: {met} met, {missed} missed, {unchecked} unchecked for want of a peer or a data file.")
    if POLARS_ONLINE.name in rivals and sys.version_info < (3, 12):
        print("polars-online needs Python 3.12 or later: make compare PYTHON=python3.12 VENV=.venv/3.12")
    if profile_name() != "full":
        print(f"These verdicts are only indicative: the targets are for PROFILE=full, and this is {profile_name()}.")


def main(arguments=None):
    options = parse(arguments)
    if options.list:
        print(*(f"{heading}: {workload.name}" for heading, workload in options.races + options.figures), sep="\n")
        return
    require_fair_blas()
    start = others_clock()
    races, ceilings = run_races(options)
    figures, machine = run_all(options.figures, run_figure), describe_machine(start)
    print_report(machine, ceilings, races, figures)
    if options.json:
        results = {"machine": machine, "ceilings": ceilings and ceilings._asdict(), "races": races, "figures": figures}
        options.json.write_text(json.dumps(results, default=asdict, indent=1))
    if options.chart:
        from .chart import draw_chart  # matplotlib takes a second to import

        draw_chart(races[CHARTED], ceilings, options.chart)


if __name__ == "__main__":
    main()
