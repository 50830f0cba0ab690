"""How the client writes a task of `map` or `executor`, so that a host can tell one.

It is an ordinary `run` task, which any host can run as it stands. One that knows it serves it warm.
"""

SOURCE = "calls"
COMMAND = ("python3", f"{{{{ sources.{SOURCE} }}}}/runner.py")
# One of these ends the command, and says which calls may be forks of one import.
WITHIN_RUN = "--share=run"
WITHIN_GROUP = "--share=group"
# The only parts of such a task that may differ between those calls: a file of the source, and a variable.
PICKLES = "calls.pickles"
ARGUMENTS = "PICKLED_ARGUMENTS"
