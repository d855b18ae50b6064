"""What a tree's actor makes of commands: the inputs for a session, and the events of a fork or a rewind."""
