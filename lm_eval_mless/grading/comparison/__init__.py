"""Decides whether an answer equals the gold. compare.py is the way in.

notation.py and python_notation.py normalise both, items.py splits them, and matching.py pairs the items. A pair is
judged by its units (units.py) and its formulas (formulas.py), and must be no copy of the question.
"""
