"""The files of a run: what we write into and beside lm-eval's, and how they are read. Begin with discovery.py."""
