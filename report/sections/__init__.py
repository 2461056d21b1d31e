"""The report's sections: a file each, with its title, help, tables and charts. A new one is also a row of SECTIONS."""

from ..analysis import Analysis
from . import accuracy, attention, findings, flips, leaderboard, mechanism, methods, plan, provenance
from .blocks import Section

SECTIONS = (findings, leaderboard, plan, accuracy, attention, mechanism, flips, methods, provenance)


def build_sections(analysis: Analysis) -> list[Section]:
    """Build the sections that have something to show. Charts and bulky data wait until the page asks for them."""
    sections = (module.section(analysis) for module in SECTIONS)
    return [section for section in sections if section.blocks]
