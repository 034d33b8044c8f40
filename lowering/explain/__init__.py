"""What the compiler did to a kernel, as findings tied to lines of source."""
