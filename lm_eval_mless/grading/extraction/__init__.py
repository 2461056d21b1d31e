"""Finds a response's answer. extract.py is the way in.

trimming.py removes what follows the answer, and endings.py tells whether the response is finished. The answer comes
from boxes.py, statements.py or conclusion.py, of which the last two read prose with sentences.py and assertion.py.
"""
