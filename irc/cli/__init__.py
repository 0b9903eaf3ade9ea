"""The commands irc-opt, irc-run and irc-compile."""
