"""Time travel: a moment of a session, replay, bundles, and the plans of forks and rewinds."""
