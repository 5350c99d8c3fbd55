"""The error that the command line raises itself."""

from streamridge import StreamridgeError


class CommandError(StreamridgeError):
    """A file or an option cannot be used. The message is the one line that the user sees."""
