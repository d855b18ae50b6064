"""The daemon and its actors. Each is a thin shell of effects around the pure code in `deciders`."""
