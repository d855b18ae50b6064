"""Reprise: an agent harness whose only state is its event log."""
