"""Passes over the loop IR. `generate` lists them in order."""
