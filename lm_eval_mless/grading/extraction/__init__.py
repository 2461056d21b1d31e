"""Finds a response's answer. extract.py is the way in.

trimming.py removes what follows the answer. That comes from a JSON object, boxes.py, statements.py, picks.py, the
response's opening or conclusion.py, in that order. They read prose with sentences.py and assertion.py, and ask
question.py what a sentence only repeats from the problem.
"""
