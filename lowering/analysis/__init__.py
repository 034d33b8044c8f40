"""What a kernel's TTIR proves about its memory accesses and its arithmetic."""
