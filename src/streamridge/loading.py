"""Opening a checkpoint whose kind is not known."""

import os

from streamridge.formats.checkpoint import read_file, unpack
from streamridge.keyed import KeyedRidge
from streamridge.keyed_model import KeyedModel
from streamridge.model import RidgeModel
from streamridge.shared_model import SharedModel
from streamridge.stream import StreamingRidge

Stored = StreamingRidge | KeyedRidge | RidgeModel | KeyedModel


def load(path: str | os.PathLike[str]) -> Stored:
    """Open a checkpoint of any kind."""
    contents = unpack(read_file(path))
    kinds: list[type[Stored]] = [StreamingRidge, KeyedRidge, RidgeModel, KeyedModel, SharedModel]
    return next(kind for kind in kinds if kind._kind == contents.manifest["kind"])._from_contents(contents)
