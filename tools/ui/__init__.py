"""The terminal UI. It is a client like any other: closing it stops nothing."""
