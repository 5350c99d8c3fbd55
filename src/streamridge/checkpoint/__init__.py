"""The stored form of streams and models, which `docs/checkpoints.md` specifies."""

from streamridge.checkpoint.container import Contents, Storable, read_file, unpack
from streamridge.checkpoint.contents import read_model, read_state, write_model, write_state

__all__ = ["Contents", "Storable", "read_file", "read_model", "read_state", "unpack", "write_model", "write_state"]
