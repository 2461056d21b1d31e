{"group": "exam", "task": ["part0", "part1"]}
