"""Checking JSON Schemas, and replies against them.

A schema or a reply can be made to cost any amount of time. A thread would hold the interpreter's lock all that while,
and could not be stopped. So the daemon has `worker` processes run `validation`, and `checking` asks them.
"""
