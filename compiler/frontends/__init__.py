"""Reading a user's source into an MLIR module."""

from .source import Source, SourceLike

__all__ = ["Source", "SourceLike"]
