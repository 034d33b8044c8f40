"""Kernel, knobs and target to a binary, through Triton's own compiler. Needs no torch and no GPU."""
