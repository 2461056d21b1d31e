"""Remembers how a model was tested against each rival, so that no later race spends the 5% a second time unsaid.

ledger.py does the same for a model's conditions.
"""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from lm_eval_mless.common.files import write_whole
from lm_eval_mless.results.format import RECORDS_FOLDER
from lm_eval_mless.run.ledger import decoded

_Designs = dict[str, dict[str, set[str]]]
"""By course and then by rival, a hash of each design under which the two models were tested."""


class EarlierRaces:
    """A file beside one model's results, for one experiment."""

    def __init__(self, results_folder: Path, experiment_id: str) -> None:
        self.path = results_folder / RECORDS_FOLDER / f"races-{experiment_id}.json"
        self.designs = decoded(self.path, _Designs) if self.path.exists() else {}

    def had_another_design(self, course: str, rivals: Iterable[str], design: str) -> bool:
        by_rival = self.designs.get(course, {})
        return any(by_rival.get(rival, set()) - {design} for rival in rivals)

    def add(self, course: str, rivals: Iterable[str], design: str) -> None:
        for rival in rivals:
            self.designs.setdefault(course, {}).setdefault(rival, set()).add(design)
        write_whole(self.path, msgspec.json.encode(self.designs, order="deterministic"))
