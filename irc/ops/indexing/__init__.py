"""Gathers, scatters, sorting and searching."""

__all__: list[str] = []
