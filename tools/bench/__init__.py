"""Benchmarks of harness overhead: `python -m reprise.tools.bench`. They drive the installed command."""
