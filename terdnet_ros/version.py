"""Not in `__init__.py`, over which Lyrical's ament installs the empty one of the messages."""

__version__ = "0.8.0"
