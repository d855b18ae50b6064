"""The terminal UI. It is a client like any other: closing it stops nothing.

`app` puts it together. Screens and slash commands know it only as `base.BaseUi`, and reach Reprise
through `reprise.tools.client`, on the threads of `clients`.
"""
