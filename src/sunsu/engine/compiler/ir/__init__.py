"""The loop IR: its expressions and statements, its printer and its verifier."""
