"""Linear algebra in compiled code. `methods` chooses among the modules here by dtype and size."""
