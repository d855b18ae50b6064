"""What the refiner makes of changes to H: its checks, its verdicts, and what a command or a rewind does to it."""
