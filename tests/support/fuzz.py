"""Spoils the files of a results folder, one at a time."""

import json
import random
from pathlib import Path

from lm_eval_mless.report.output import documents, fields, page
from lm_eval_mless.report.sections import build_sections
from support.reporting import analysed

ODD = [None, True, -1, 0, 1e18, 10**400, float("nan"), float("inf"), "", "../x", "\ud800\0", [], [[]], {}, {"a": 1}]


def mutated(content, suffix, chance):
    if suffix == ".safetensors" or chance.random() < 0.1:
        at = chance.randrange(min(len(content), 1500))
        return content[:at] + chance.choice([b"9", b"0", b"\xff", b"F"]) + content[at + 1 :]
    values = [json.loads(line) for line in (content.splitlines() if suffix == ".jsonl" else [content])]
    places = [(values, number) for number in range(len(values))]
    for holder, key in places:
        if isinstance(inner := holder[key], dict | list):
            places += [(inner, part) for part in (inner if isinstance(inner, dict) else range(len(inner)))]
    holder, key = chance.choice(places)
    holder[key] = chance.choice(ODD)
    return "\n".join(map(json.dumps, values)).encode()


def fuzz(folder, rounds, seed, draws_every):
    """Each round spoils one file, and makes every output of what is left."""
    chance, paths = random.Random(seed), sorted(path for path in Path(folder, "odd").rglob("*") if path.is_file())
    for number in range(rounds):
        kind = chance.choice(["results_", "results_", "samples_", "run-", "responses-", ".safetensors"])
        path = chance.choice([path for path in paths if kind in path.name])
        intact = path.read_bytes()
        path.write_bytes(mutated(intact, path.suffix, chance))
        analysis = analysed(Path(folder))
        sections = build_sections(analysis)
        for text in (fields.to_csv(analysis), fields.to_outcomes(analysis), documents.to_latex(sections)):
            text.encode()
        assert "org/good" in fields.to_json(analysis)
        if number % draws_every == draws_every - 1:
            page.render_page(sections).encode()
        path.write_bytes(intact)
