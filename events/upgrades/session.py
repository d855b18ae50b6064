"""Upgrades of the events of a session and its turns."""
