"""Figures and live displays for the notebooks."""
