"""`reprise eval`: tasks, attempts, and what their scores say."""
