"""The building blocks, one idea per file. Equation numbers are those of Kim et al. (2024)."""
