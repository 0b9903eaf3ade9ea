"""Tests irc on seeded random graphs: `python -m tools.fuzzing --count 1000`."""
