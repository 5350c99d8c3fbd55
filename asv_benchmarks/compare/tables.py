"""Results as Markdown."""

from tabulate import tabulate

ABSENT = "absent"


def markdown(lines):
    """`lines` are dicts from heading to cell. A column that is empty throughout is left out."""
    headings = dict.fromkeys(heading for line in lines for heading in line)
    used = [heading for heading in headings if any(line.get(heading) for line in lines)]
    cells = [[line.get(heading, "") for heading in used] for line in lines]
    return tabulate(cells, used, tablefmt="github", disable_numparse=True)


def duration(seconds):
    if seconds is None:
        return ABSENT
    size, unit = next(pair for pair in [(1, "s"), (1e-3, "ms"), (1e-6, "us"), (0, "ns")] if seconds >= 0.9995 * pair[0])
    return f"{seconds / (size or 1e-9):.3g} {unit}"


def share_of_limit(race, ceilings):
    if race.work is None:
        return ""
    limit = ceilings.seconds_for(race.work)
    bound = "reads" if limit == race.work.bytes_read / ceilings.bytes_per_second else "FMA"
    return f"{limit / race.seconds:.0%} of {bound}"


def rival_cells(race, rival, ceilings):
    ratio = ""
    if rival.seconds is not None:
        speedup = rival.seconds / race.seconds
        ratio = f"{1 / speedup:.2f}x the time" if rival.within else f"{speedup:.2f}x"
    return {
        "Against": rival.name,
        "Its time": duration(rival.seconds),
        "Ratio": ratio,
        "Target": f"at most {rival.within}x" if rival.within else f"{rival.faster}x" if rival.faster else "",
        "Result": race.verdict(rival, ceilings),
    }


def race_table(races, ceilings):
    lines = []
    for race in races:
        ours = {"Work": race.name, "streamridge": duration(race.seconds), "Limit": share_of_limit(race, ceilings)}
        first, *rest = [rival_cells(race, rival, ceilings) for rival in race.rivals] or [{}]
        lines += [ours | first, *rest]
    return markdown(lines)


def figure_cells(figure):
    def number(value):
        return ABSENT if value is None else f"{value:.1f}"

    bounds = figure.goal._asdict() if figure.goal else {}
    return {
        "Figure": f"{figure.name} ({figure.unit})",
        "streamridge": number(figure.value),
        "Target": "".join(f"{kind.replace('_', ' ')} {number(at)}" for kind, at in bounds.items() if at is not None),
        "Result": figure.verdict(),
        **{name: number(value) for name, value in figure.beside.items()},
    }


def figure_table(figures):
    return markdown([figure_cells(figure) for figure in figures])
