"""Checkpoints of a workspace's files, and what a fork needs besides them."""
