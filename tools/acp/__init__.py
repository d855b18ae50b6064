"""The Agent Client Protocol, through which editors talk to Reprise."""
