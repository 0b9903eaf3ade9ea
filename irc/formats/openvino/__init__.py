"""OpenVINO IR: versions 10 and 11 are read, and version 11 is written."""

from irc.formats.openvino.reader import read
from irc.formats.openvino.writer import write

__all__ = ["read", "write"]
