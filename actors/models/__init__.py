"""Calling a model once. Retries and budgets are the deciders' business, so they are the same for every provider.

`provider` defines what a provider is, `providers/` has one module for each, `registry` finds them, and `calling` makes
a call. This file imports none of them, because commands use `registry` and must start quickly.
"""
