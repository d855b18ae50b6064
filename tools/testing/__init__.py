"""The real actors, deciders and log in a simulated world. Users import it as `reprise.testing`."""
