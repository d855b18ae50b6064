"""What a session does next, as pure functions of its state. Each returns a list of decisions.

    on_<input>(state, event, record)   a reaction, to one kind of input
    serve_<call>(state, call, asked)   the answer to one kind of call from a cell
    <rule>(state)                      a rule, which looks only at the state

`dispatch.py` finds the first two by their names, in any module here. `session.py` has the rules in their order, and
explains the loop.
"""
