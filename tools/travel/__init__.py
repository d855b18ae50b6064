"""Looking at a recorded tree: two of its moments side by side, and its cells run again."""
