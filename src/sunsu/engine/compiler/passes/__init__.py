"""Passes over the loop IR. `pipeline` lists them in order."""
