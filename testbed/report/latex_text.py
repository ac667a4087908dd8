"""Any text as LaTeX that pdflatex sets without further packages."""

import re
import unicodedata

SIGNS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    # Braces stop a bracket or a star from being read as an argument of the line break before it.
    **{character: f"{{{character}}}" for character in "[]*"},
    **{"–": "--", "—": "---", "‘": "`", "’": "'", "“": "``", "”": "''", "…": r"\dots{}"},
    **{"†": r"\dag{}", "‡": r"\ddag{}", "§": r"\S{}", "¶": r"\P{}"},
    **{"ß": r"\ss{}", "ø": r"\o{}", "æ": r"\ae{}", "ł": r"\l{}"},
}
MATHEMATICS = {"−": "-", "±": r"\pm", "×": r"\times", "·": r"\cdot", "≈": r"\approx", "≤": r"\le", "≥": r"\ge"}
MATHEMATICS |= {"≠": r"\ne", "∞": r"\infty", "→": r"\to", "√": r"\surd", "ℓ": r"\ell", "‖": r"\|"}
MATHEMATICS |= {"△": r"\scriptscriptstyle\bigtriangleup", "▽": r"\scriptscriptstyle\bigtriangledown"}
MATHEMATICS |= {
    unicodedata.lookup(
        f"GREEK {'CAPITAL' if name.istitle() else 'SMALL'} LETTER {name.upper().replace('MBD', 'MD')}"
    ): (f"\\{name}")
    for name in re.findall(
        r"\w+",
        "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
        "omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega",
    )
}
# Each as an accent in text and in mathematics.
ACCENTS = {
    "\u0300": ("`", "grave"),
    "\u0301": ("'", "acute"),
    "\u0302": ("^", "hat"),
    "\u0303": ("~", "tilde"),
    "\u0304": ("=", "bar"),
    "\u0307": (".", "dot"),
    "\u0308": ('"', "ddot"),
    "\u030a": ("r", "mathring"),
    "\u030c": ("v", "check"),
    "\u0327": ("c", ""),
}


def as_latex(text: str) -> str:
    letters = re.findall(r".[\u0300-\u036f]*", unicodedata.normalize("NFC", text))
    return "".join(
        "-{}" if pair == ("-", "-") else _letter(pair[0]) for pair in zip(letters, [*letters[1:], ""], strict=False)
    )


def _letter(letter: str) -> str:
    if letter in SIGNS or letter.isascii():
        return SIGNS.get(letter, letter)
    if letter in MATHEMATICS:
        return f"${MATHEMATICS[letter]}$"
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if len(marks) == 1 and marks[0] in ACCENTS:
        in_text, in_mathematics = ACCENTS[marks[0]]
        if base.isascii() and base.isalpha():
            return f"\\{in_text}{{{base}}}"
        if base in MATHEMATICS and in_mathematics:
            return f"$\\{in_mathematics}{{{MATHEMATICS[base]}}}$"
    form = unicodedata.decomposition(letter[0]).partition(" ")[0]
    plain = unicodedata.normalize("NFKC", letter)
    if form in ("<super>", "<sub>"):
        return f"\\text{form[1:-1]}script{{{as_latex(plain)}}}"
    if plain != letter:
        return as_latex(plain)
    # XeTeX and LuaTeX can set any character. pdfTeX would stop, so it gets the character's number.
    return rf"\ifdefined\Umathchar {letter}\else{{[}}U+{ord(letter[0]):04X}{{]}}\fi{{}}"
