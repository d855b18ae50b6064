"""What a session does next, as pure functions of its state.

A function named `on_<event>` reacts to one input. A rule looks only at the state, and `session.py` asks the
rules in order until none has anything to add.
"""
