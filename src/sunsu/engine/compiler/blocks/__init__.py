"""Runs the members of a batch, a block to a task, through a whole loop.

`vmap` turns a loop inside out: each step passes over the whole batch, and a `while` runs until its
slowest member ends. These modules turn it back, whoever did the batching. Read them in this order:

    ties, independence   along which axis the members of a program never meet
    sizing               how many members make a block, and whether they go on the lanes
    resize               the same equations, for that many members
    regions              the pass: gathers a loop and its neighbours into one `blocks` equation
    fusion               another pass: makes one of each chain of wide arrays, as in attention
    lowering, widen      that equation as a procedure of its own, which each task runs
"""
