"""A run in a form to share: a page or a notebook for people, or a trajectory for other programs."""
