"""The stored form of streams and models, which `docs/checkpoints.md` specifies."""

from streamridge.formats.checkpoint.container import Archive, Contents, Storable, read_file, unpack
from streamridge.formats.checkpoint.models import (
    read_model,
    read_shared,
    read_table,
    write_model,
    write_shared,
    write_table,
)
from streamridge.formats.checkpoint.streams import read_state, write_state

__all__ = [
    "Archive",
    "Contents",
    "Storable",
    "read_file",
    "read_model",
    "read_shared",
    "read_state",
    "read_table",
    "unpack",
    "write_model",
    "write_shared",
    "write_state",
    "write_table",
]
