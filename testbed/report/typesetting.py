"""Typst sets the PDF report and the formulas, and converts figures.

It must not run in a fork, where its threads are gone.
"""

import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
import typst

PICTURE = '#set document(date: none)\n#set page(width: auto, height: auto, margin: 0pt)\n#image("picture.svg")'


@cache
def _fonts() -> typst.Fonts:
    """Figures are laid out in Matplotlib's font. The system's fonts serve for users' text in other scripts."""
    return typst.Fonts(font_paths=[str(Path(matplotlib.get_data_path()) / "fonts/ttf")])


def typeset(source: str, files: dict[str, bytes], kind: Any, **options: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in (files | {"main.typ": source.encode()}).items():
            (Path(folder) / name).write_bytes(content)
        return typst.compile(str(Path(folder) / "main.typ"), format=kind, font_paths=_fonts(), **options)


def converted(svg: bytes, kind: str, ppi: float | None = None) -> bytes:
    """Convert an SVG, which is several times faster than to draw the figure again."""
    # A figure goes into someone else's document, which would drop its tags.
    return typeset(PICTURE, {"picture.svg": svg}, kind, ppi=ppi, pdf_tags=False)
