"""Terms as plain values for JSON, in checkpoints and exports alike."""

from dataclasses import asdict
from datetime import timedelta
from typing import Any

from streamridge.errors import InputError
from streamridge.terms.base import Cross, Number, Term, TermFactor
from streamridge.terms.categories import Category, Hashed
from streamridge.terms.cyclic import Cyclic
from streamridge.terms.filled import Filled
from streamridge.terms.spline import Spline

KINDS: dict[str, type[TermFactor]] = {
    kind.__name__.lower(): kind for kind in (Number, Filled, Category, Hashed, Spline, Cyclic)
}
_MICROSECOND = timedelta(microseconds=1)


def write_term(term: Term) -> dict[str, Any]:
    """A term's kind and its arguments. A timedelta is given in microseconds.

    >>> write_term(Hashed("sku", 256))
    {'kind': 'hashed', 'name': 'sku', 'n': 256}
    """
    if not isinstance(term, TermFactor):
        return {"kind": "cross", "terms": list(map(write_term, term.factors))}
    written = {"kind": type(term).__name__.lower(), **asdict(term)}
    if isinstance(term, Cyclic) and isinstance(term.period, timedelta):
        written["period"] = {"microseconds": term.period // _MICROSECOND}
    return written


def read_term(written: Any) -> Term:
    """The inverse of `write_term`. It also takes a bare name, and a period in any of timedelta's units.

    >>> read_term({"kind": "cyclic", "name": "at", "period": {"days": 1}}) == Cyclic("at", timedelta(days=1))
    True
    """
    if isinstance(written, str):
        return Number(written)
    try:
        arguments = dict(written)
        if (kind := arguments.pop("kind")) == "cross":
            return Cross(*map(read_term, arguments["terms"]))
        if isinstance(arguments.get("period"), dict):
            arguments["period"] = timedelta(**arguments["period"])
        return KINDS[kind](**arguments)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{written!r:.100} is not a term ({error}); expected a kind, one of {', '.join(KINDS)} or cross, with "
            "its arguments"
        ) from error
