"""From a capture to its best settings: the space, the study, and the final comparison."""
