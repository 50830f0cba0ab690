"""One unit in a local folder, with a script that runs it as its host did."""
