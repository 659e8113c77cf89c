"""For each exercise, a right answer that is unlike the solution, and plausible wrong ones.

A wrong answer is an edit of the solution's text: (old, new, the slip or words that must be named).
"""
