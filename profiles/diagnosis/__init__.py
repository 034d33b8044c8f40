"""Why a launch is slower than the hardware allows, and what to do about it."""
