"""Hardware counters, from the profilers of both vendors, in one vocabulary."""
