"""The actor that takes a tree's commands in order. `actor.py` is its loop, and the other modules carry commands out."""
