"""Upgrades of the events of model calls."""
