"""The one way in for every front end: commands to the daemon, and views of the log."""
