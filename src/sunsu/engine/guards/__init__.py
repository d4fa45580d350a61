"""Guards against three bugs of impurity: reused keys, stale captures and side effects.

    keys      lineage, scope, callers, keys, summary   which key is which, and who used it
    reading   bytecode, stepping, paths, outside, watch   what the user's code touches in a trace
    judging   snapshots, captures, effects
    record    ties them to a traced function, and is what transformations call

`docs/purity.md` describes what they report, and what they cannot see.
"""
