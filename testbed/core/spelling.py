"""Spell out the signs that a terminal's encoding lacks, as cp1252 and ASCII lack θ."""

import codecs
import io
import sys
import unicodedata

SIGNS = {"×": "x", "±": "+/-", "−": "-", "–": "-", "—": "-", "≥": ">=", "≤": "<=", "≈": "~", "∞": "inf", "→": "->"}
SIGNS |= {"·": "*", "÷": "/", "√": "sqrt", "…": "...", "’": "'", "‘": "'", "“": '"', "”": '"', "²": "^2"}


def spell_out_missing_signs() -> None:
    """For the command only: it changes this process's standard streams."""
    codecs.register_error("testbed.spell", _spell_span)
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="testbed.spell")


def _spell_span(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(map(_spell, error.object[error.start : error.end])), error.end


def _spell(sign: str) -> str:
    match unicodedata.name(sign, "").split():
        case ["GREEK", "SMALL", "LETTER", name]:
            return name.lower()
        case ["GREEK", "CAPITAL", "LETTER", name]:
            return name.title()
    return SIGNS.get(sign) or sign.encode("ascii", "backslashreplace").decode()
