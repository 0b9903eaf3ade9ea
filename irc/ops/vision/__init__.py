"""Ops on boxes, regions and images."""

__all__: list[str] = []
