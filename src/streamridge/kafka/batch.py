"""Some messages of one partition: decoding, predicting and learning them, and telling which are poison."""

import socket
import ssl
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self
from urllib.error import URLError

import numpy as np
from confluent_kafka import TIMESTAMP_NOT_AVAILABLE, Message

from streamridge import InputError, KeyedRidge, NoDataError, Receipt, SolverError
from streamridge.distributed.partitioned import Stream
from streamridge.inputs.paths import field_of
from streamridge.kafka.job import LearningJob
from streamridge.kafka.records import MessageRecord, learn_records, offset_of, predict_records

Refuse = Callable[[Message, Exception], object]

OUTAGES = (ConnectionError, TimeoutError, MemoryError, URLError, socket.gaierror, ssl.SSLError)
# These are known by name, as none of them need be installed.
NETWORK_PACKAGES = ("confluent_kafka.schema_registry", "httpx", "httpcore", "requests", "urllib3")
DECODED = (dict, type(None), Mapping)  # dict comes first for speed


def is_outage(error: BaseException) -> bool:
    """Whether a decoder's error says nothing about the message: a schema registry is down, say."""
    return (
        isinstance(error, OUTAGES)
        or (isinstance(error, OSError) and error.errno is not None)  # gzip and bz2 refuse bad data without one
        or any(kind.__module__.startswith(NETWORK_PACKAGES) for kind in type(error).__mro__)
        or (error.__cause__ is not None and is_outage(error.__cause__))
    )


class Noted(NamedTuple):
    """Counts among the rows that were learned."""

    expired: int = 0
    downweighted: int = 0


@dataclass(frozen=True)
class MessageBatch:
    """Messages that hold a row, and their records."""

    job: LearningJob
    messages: list[Message]
    records: list[MessageRecord]
    empty: Sequence[int] = ()
    """The offsets of those that were decoded with them, and hold no row."""

    @classmethod
    def decode(cls, job: LearningJob, polled: Sequence[Message], refuse: Refuse) -> Self:
        messages, records, empty, decode = [], [], [], job.decode
        for message in polled:
            try:
                record = decode(message)
                if not isinstance(record, DECODED):
                    raise InputError(f"the message decodes to a {type(record).__name__}; expected a dict or None")
            except Exception as error:
                if is_outage(error):
                    raise
                refuse(message, error)
                continue
            if record is None:
                empty.append(offset_of(message))
            else:
                messages.append(message)
                records.append(record)
        return cls(job, messages, records, empty)

    def __len__(self) -> int:
        return len(self.messages)

    def without(self, offsets: Container[int]) -> "MessageBatch":
        kept = [row for row, message in enumerate(self.messages) if message.offset() not in offsets]
        return MessageBatch(self.job, [self.messages[row] for row in kept], [self.records[row] for row in kept])

    def _halves(self) -> list["MessageBatch"]:
        middle = len(self) // 2
        return [
            MessageBatch(self.job, self.messages[half], self.records[half]) for half in (np.s_[:middle], np.s_[middle:])
        ]

    def predict(self, state: Stream) -> np.ndarray[Any, Any]:
        """What the state predicts for each row, or NaN where it cannot."""
        fields = self.job.fields
        if state.n_rows:
            try:
                return predict_records(state, fields, self.records)
            except (InputError, NoDataError, SolverError) as error:
                some_rows_may_work = isinstance(error, InputError) or isinstance(state, KeyedRidge)
            if some_rows_may_work and len(self) > 1:
                return np.concatenate([half.predict(state) for half in self._halves()])
        return np.full(len(self) if isinstance(fields.target, str) else (len(self), len(fields.targets)), np.nan)

    def teach(self, state: Stream, refuse: Refuse, source: str | None = None, guide: Stream | None = None) -> Noted:
        """Learn each row or refuse it. A source's position moves too, and a guide judges the rows and learns them."""
        if not self:
            return Noted()
        try:
            receipt = self._update(state, source, guide)
        except InputError as error:
            reasons = dict(error.refused)
            if not reasons and len(self) > 1:  # such as a limit that some row's new level would pass
                first, second = (half.teach(state, refuse, source, guide) for half in self._halves())
                return Noted(first.expired + second.expired, first.downweighted + second.downweighted)
            reasons = reasons or {0: f"{self._novelties(state)}{error}"}
        else:
            for row, reason in receipt.refused:
                refuse(self.messages[row], InputError(reason))
            if guide is not None:
                self.teach(guide, lambda *_: None)
            return Noted(receipt.expired, receipt.downweighted)
        for row, reason in reasons.items():
            refuse(self.messages[row], InputError(reason))
        return self.without({offset_of(self.messages[row]) for row in reasons}).teach(state, refuse, source, guide)

    def _update(self, state: Stream, source: str | None, judge: Stream | None) -> Receipt:
        keywords: dict[str, Any] = {"judge": judge}
        if self.job.uses_timestamps:
            keywords["time"] = np.array(list(map(_milliseconds_of, self.messages)), "datetime64[ms]")
        if source is not None:
            keywords |= {"source": source, "offsets": np.fromiter(map(offset_of, self.messages), np.int64, len(self))}
        return learn_records(state, self.job.fields, self.records, **keywords)

    def _novelties(self, state: Stream) -> str:
        """What the first row would add to the state, as the start of a reason."""
        record, key = self.records[0], self.job.fields.key
        # A level's feature is called "column=level", and a cross joins such names with colons.
        levels = {part for feature in state.features for part in (feature, *feature.split(":"))}
        categories = [name for name in state.columns if any(level.startswith(f"{name}=") for level in levels)]
        new = {name: value for name in categories if f"{name}={(value := field_of(record, name))}" not in levels}
        if isinstance(state, KeyedRidge) and key is not None and field_of(record, key) not in state:
            new[key] = field_of(record, key)
        return "".join(f"column {name!r} has the new value {value!r:.50}; " for name, value in new.items())


def _milliseconds_of(message: Message) -> int | None:
    kind, milliseconds = message.timestamp()
    return None if kind == TIMESTAMP_NOT_AVAILABLE or milliseconds < 0 else milliseconds
