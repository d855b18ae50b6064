"""Time travel: a tree as it was at an event, and the ways back to it."""
