"""A stand-in for onnxruntime's InferenceSession. See docs/onnxruntime.md.

onnxruntime's own objects, such as SessionOptions and OrtValue, are taken by what they can do, since irc
never imports it.
"""

from irc._session.session import InferenceSession

__all__ = ["InferenceSession"]
