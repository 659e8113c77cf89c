"""Hands out assignments, and marks them with nbgrader. It imports no torch: the kernels do."""
