"""Upgrades of the events of the harness stream."""
