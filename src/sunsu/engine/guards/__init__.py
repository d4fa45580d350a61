"""Guards against three bugs of impurity: reused keys, stale captures and side effects.

    keys      lineage, scope, callers, keys, summary   which key is which, and who used it
              boundaries   when those uses are forgotten
    reading   instructions, bytecode, stepping, paths, outside, watch   what the user's code touches
              held, usage   what packages touch, told from objects and from the program
    judging   reads, rules, snapshots, captures; effects, hidden
    record    ties them to a traced function, and is what transformations call

`docs/purity.md` describes what they report, and what they cannot see.
"""
