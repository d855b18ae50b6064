"""A run in a form to share: a page for people, or a trajectory for other programs."""
