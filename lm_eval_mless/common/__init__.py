"""What every other package may use: hashes, files, logs, safe text and the hiding of secrets."""
