"""Taking arrays from other libraries, through the DLPack protocol."""

from sunsu.numpy.interchange import from_dlpack

__all__ = ["from_dlpack"]
