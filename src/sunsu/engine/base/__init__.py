"""What every other layer stands on: settings, errors, dtypes, pytrees and devices."""
