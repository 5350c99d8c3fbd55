"""The chart of docs/performance.md: bulk fits by width, beside the peers and the machine's limit."""

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, ScalarFormatter


def draw_chart(races, ceilings, path):
    widths = [int(race.name.rpartition("=")[2]) for race in races]

    def gigaflops(seconds):
        return [race.work.flops / each / 1e9 for race, each in zip(races, seconds, strict=True)]

    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    limit = gigaflops([ceilings.seconds_for(race.work) for race in races])
    axes.plot(widths, limit, "--", color="grey", label="The machine's limit: memory reads, then FMA")
    axes.plot(widths, gigaflops([race.seconds for race in races]), "o-", linewidth=2.5, label="streamridge")
    for results in zip(*(race.rivals for race in races), strict=True):
        if results[0].seconds is not None:
            axes.plot(widths, gigaflops([each.seconds for each in results]), ".-", label=results[0].name)
    axes.set(xscale="log", xlabel="Features", ylabel="GFLOP/s (higher is better)", ylim=(0, None))
    axes.set_title("A whole fit of 300 MB of float64")
    axes.set_xticks([p for p in (4, 10, 20, 50, 100, 250, 500, 1000, 2000, 4000) if widths[0] <= p <= widths[-1]])
    axes.xaxis.set(major_formatter=ScalarFormatter(), minor_locator=NullLocator())
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=120)
