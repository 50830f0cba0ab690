"""Which units start where, which are taken back, and which are preempted. No I/O and no clock.

`decide.place` is the entry. It takes requests in the order of `fair_share`, looks for a free host with
`host_search`, and otherwise asks `preemption` to make room. `fit` says why a unit doesn't fit a host,
and `explain` turns that into the answer to "why is it waiting".
"""
