"""Reports on results folders, without drawing the page."""

import json

from lm_eval_mless.comparing.findings import find
from lm_eval_mless.comparing.inputs import Inquiry
from lm_eval_mless.report.output.fields import to_json
from lm_eval_mless.report.report import Report
from lm_eval_mless.report.sections import build_sections
from lm_eval_mless.report.sections.blocks import Finding, walk


def found(*paths, **flags):
    return find(Inquiry(list(paths), **flags))


def analysed(*paths, problem_id=None, explore=(), **flags):
    return Report(found(*paths, **flags), problem_id, explore=explore)


def report(*paths, **flags):
    """The JSON."""
    return json.loads(to_json(analysed(*paths, **flags)))


def blocks(path, section_id, kind, **flags):
    sections = [section for section in build_sections(analysed(path, **flags)) if section.id == section_id]
    return [block for section in sections for block in walk(section.blocks) if isinstance(block, kind)]


def statements(path, section_id="findings", **flags):
    findings = blocks(path, section_id, Finding, **flags)
    return [one for finding in findings for one in finding.statements + finding.minor]


def conclusions(path, section_id="findings", **flags):
    return [one.conclusion for one in statements(path, section_id, **flags) if one.conclusion]


def cells(table, header):
    return [str(row[table.headers.index(header)]) for row in table.rows]


def planned(run, condition):
    """The comparison of a condition in a run's plan. A template's name may lack its hash."""
    (found,) = (one for one in run.plan.comparisons if one.candidate.condition.split("_")[0] == condition)
    return found


def looks_taken(run, condition):
    return list(planned(run, condition).looks[: planned(run, condition).taken])
