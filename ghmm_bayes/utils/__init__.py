"""Input validation, JIT compilation, atomic file writes, formatting and memory limits."""
