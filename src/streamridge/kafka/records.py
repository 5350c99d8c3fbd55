"""From a message to a record, and from records to the arguments of `update`."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

import numpy as np
from confluent_kafka import Message

from streamridge import InputError, Receipt
from streamridge.distributed.partitioned import Stream, named_vector
from streamridge.inputs.paths import field_of, vector_columns

MessageRecord = Mapping[str, Any]
Decoder = Callable[[Message], MessageRecord | None]

offset_of = cast(Callable[[Message], int], Message.offset)  # only an error lacks one
_parse_json = json.JSONDecoder().decode


def decode_json(message: Message) -> Any:
    """The default decoder: the value is one JSON object, in UTF-8. A tombstone or `null` holds no row."""
    value = message.value()
    return None if value is None else _parse_json(value.decode())


def _column(records: Sequence[MessageRecord], name: str) -> np.ndarray[Any, Any]:
    return _vector([field_of(record, name) for record in records])


def _vector(values: list[Any]) -> np.ndarray[Any, Any]:
    """Of objects, so that a list or a text in one record cannot change how the others are read."""
    return np.fromiter(values, object, len(values))


@dataclass(frozen=True)
class Fields:
    """Which fields of a record are learned. Any others are ignored.

    They are declared, not taken from the first message, which may be a bad one and differs between partitions.

    Args:
        features: The columns of X, the categorical ones included, and each part of a list as in "pixels[0]". Leave
            them out if the template has terms.
        target: One field, or a list of them. This and those below may be nested, as in "order.minutes".
        weight: The row's weight.
        time: The event time, for a memory measured in time: a number in the template's `time_unit`, ISO 8601 text
            or a datetime. By default it is the message's timestamp.
        key: The key, for a `KeyedRidge`.
    """

    features: Sequence[str] = ()
    target: str | Sequence[str] = ()
    _: KW_ONLY
    weight: str | None = None
    time: str | None = None
    key: str | None = None

    def __post_init__(self) -> None:
        names = [*self.features, *self.targets]
        if isinstance(self.features, str) or not self.targets or not all(isinstance(name, str) for name in names):
            raise InputError(f"got {self!r}; expected a list of names as the features, and a name or a list as target")
        if len(set(names)) < len(names):
            raise InputError(f"got {self!r}; expected each name once among the features and the targets")

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.target,) if isinstance(self.target, str) else tuple(self.target)

    @property
    def roles(self) -> dict[str, str | None]:
        """The fields whose names a model does not learn."""
        return {"weight": self.weight, "time": self.time, "key": self.key}


def _features(model: Stream, fields: Fields, records: Sequence[MessageRecord]) -> object:
    """Records may have other fields, so they serve only once the model knows its columns by name."""
    if model.options.terms or set(model.columns) == set(fields.features):
        return records
    for vector in vector_columns(tuple(fields.features), True):
        records = [vector.parts_of(record.get(vector.name)) | dict(record) for record in records]
    return {name: _vector([_scalar(record.get(name)) for record in records]) for name in fields.features}


def _scalar(value: object) -> object:
    """A first batch would take a list for several features, and one bad message would shape the model."""
    return None if isinstance(value, list | np.ndarray) else value


def learn_records(model: Stream, fields: Fields, records: Sequence[MessageRecord], **keywords: Any) -> Receipt:
    """One `update` with these fields of the records."""
    if isinstance(fields.target, str):
        y: object = named_vector(_column(records, fields.target), fields.target)
    else:
        y = {name: _column(records, name) for name in fields.target}
    optional = {"weights": fields.weight, "time": fields.time, "keys": fields.key}
    keywords |= {keyword: _column(records, name) for keyword, name in optional.items() if name is not None}
    return model.update(_features(model, fields, records), y, **keywords)


def predict_records(model: Stream, fields: Fields, records: Sequence[MessageRecord]) -> np.ndarray[Any, Any]:
    keys = {"keys": _column(records, fields.key)} if fields.key else {}
    return np.asarray(model.predict(_features(model, fields, records), **keys))
