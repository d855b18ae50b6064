"""The one way in for every front end: commands to the daemon, and views of the log.

`connection.Client` reaches a home. Each other module has one job, and its functions take a client first. What they
return is data; where several front ends tell of a result in the same words, the function that words it is beside it.
This file imports none of them, because a command loads only what it uses.
"""
