"""The options that shape what a state keeps, and that neither --resume nor `merge` can reconcile."""

import argparse

from streamridge import Decay, KeyedRidge, Window
from streamridge.cli.memos import recall
from streamridge.cli.values import names, span_text
from streamridge.distributed.partitioned import Stream

Memory = Decay | Window | None

_OF_THE_MODEL = ("memory", "folds", "categorical", "terms")


def memories_of(options: argparse.Namespace) -> list[Memory]:
    """Those that were typed: at most one for `fit`."""
    decays = [None if half_life is None else Decay(half_life) for half_life in options.half_lives]
    windows = [None if size is None else Window(size, options.step) for size in options.windows]
    return list(dict.fromkeys([*decays, *windows])) or [None]


def is_by_age(memory: Memory) -> bool:
    return memory is not None and memory.timed


def memory_options(memory: Memory) -> dict[str, str]:
    """The options that give `fit` this memory."""
    if memory is None:
        return {}
    if isinstance(memory, Decay):
        return {"half_life": span_text(memory.half_life)}
    return {"window": span_text(memory.size), "step": span_text(memory.step)}


def as_typed(name: str, value: object) -> str:
    """One of them, by its name in the library.

    >>> as_typed("memory", Window(60, 10)), as_typed("folds", None)
    ('--window 60 --step 10', 'no --folds')
    """
    if isinstance(value, Decay | Window):
        return " ".join(f"--{option.replace('_', '-')} {span}" for option, span in memory_options(value).items())
    if not value:
        return "no --half-life or --window" if name == "memory" else f"no --{name}"
    return f"--{name} {','.join(sorted(map(str, value))) if isinstance(value, tuple) else value}"


def first_difference(ridge: Stream, other: Stream) -> tuple[str, str] | None:
    """An option in which two states differ, as each has it."""
    ours, theirs = _options_of(ridge), _options_of(other)
    return next(((ours[name], theirs[name]) for name in ours if ours[name] != theirs.get(name, ours[name])), None)


def _options_of(ridge: Stream) -> dict[str, str]:
    """A state that Python started has keys, but no names for their columns."""
    options = {"keyed": "a --key" if isinstance(ridge, KeyedRidge) else "no --key"}
    for lists in recall(ridge, "key")[:1]:
        options["key"] = "--key " + ",".join(names(lists, lambda _: False)).casefold()
    options["cluster"] = as_typed("cluster", tuple({name.casefold() for name in recall(ridge, "cluster")}))
    if isinstance(ridge, KeyedRidge):
        options["borrow"] = "a --borrow" if ridge.borrow else "no --borrow"
    return options | {name: as_typed(name, getattr(ridge.options, name)) for name in _OF_THE_MODEL}
