"""Looking into running code: checks, callbacks, progress bars and kernel times."""
