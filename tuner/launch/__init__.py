"""One launch of a kernel: how it is intercepted, told apart from others, and run with other settings."""
