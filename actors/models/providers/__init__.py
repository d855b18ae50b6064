"""One module for each provider. A module called NAME serves the models called `NAME:...`, and defines `PROVIDER`.

Nothing lists them: `registry` imports a module when a model first names it.
"""
