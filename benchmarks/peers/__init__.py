"""One module a peer. Each has `ladder(case, **tuning)`, and fails to import if its library does."""
