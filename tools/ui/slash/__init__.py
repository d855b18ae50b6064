"""Slash commands. Each calls what its shell command calls. To add one, write its handler and a row in `table`."""
