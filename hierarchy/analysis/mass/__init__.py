"""The prior or posterior mass of a region, from draws where they suffice and else by integration.

`probes` turn γ into the numbers that a hypothesis is about, and `regions` are sets of those
numbers. `measures` counts draws, and turns to `tails` and `slabs` when too few land on one side.
"""
