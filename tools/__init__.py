"""Programs for those who work on irc."""
