"""Taylor-mode differentiation: every value carries a truncated power series along."""
