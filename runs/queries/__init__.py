"""Reading runs, tasks and hosts for the API and the pages. Nothing here writes."""
