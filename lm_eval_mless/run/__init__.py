"""`mless-run`: asks in rounds, and drops each condition as soon as its question is settled."""
