"""A question's findings as one sentence and as a table. Both read the same rows."""

from collections import Counter, defaultdict

from testbed.display.blocks import Table
from testbed.display.findings import VERDICTS, Finding, Question, Tone
from testbed.display.numbers import listing
from testbed.display.words import quoted, some_of

CLAUSES = 4
WITHOUT_VERDICT = ("withheld", "failed")


def answers_to(questions: list[Question]) -> list[str]:
    introduced = set[tuple[str, str]]()
    return list(filter(None, (_answer(question, introduced) for question in questions)))


def _answer(question: Question, introduced: set[tuple[str, str]]) -> str:
    rows = [each for each in question.findings if each.in_answer and question.opening]
    clauses = _verdicts([each for each in rows if each.verdict], introduced) or _figures(rows)
    if len(clauses) > CLAUSES:
        clauses = [*clauses[:CLAUSES], "the table has the others"]
    said = [f"{question.opening} {'; '.join(clauses)}."] if clauses else []
    # A note starts with the cause. The cure stands under the table.
    causes = (each.note.partition(". ")[0].removesuffix(".") for each in rows if each.verdict in WITHOUT_VERDICT)
    said += [f"{cause}." for cause in dict.fromkeys(causes) if cause]
    return " ".join([*said, question.conclusion]).strip()


def _figures(rows: list[Finding]) -> list[str]:
    return [f"{quoted(each.subject)} scores {each.figure} {each.where}".strip() for each in rows]


def _verdicts(rows: list[Finding], introduced: set[tuple[str, str]]) -> list[str]:
    """Names with the same verdicts share a clause. Those with one throughout come first, the good ones ahead."""
    by_name = defaultdict(list)
    for each in rows:
        by_name[each.name].append(each)
    names = defaultdict(list)
    for own in sorted(by_name.values(), key=lambda own: (len(own) > 1 and not own[0].rival, own[0].tone != Tone.GOOD)):
        names[_predicate(own)].append(_named(own, introduced))
    verbs = {predicate: "are each" if predicate.endswith(" cases") else "are" for predicate in names}
    return [
        f"{some_of(some)} {verbs[predicate] if some[1:] else 'is'} {predicate}" for predicate, some in names.items()
    ]


def _named(rows: list[Finding], introduced: set[tuple[str, str]]) -> str:
    """No method is praised without what it was given, but once is enough."""
    name = quoted(rows[0].name)
    given = " or ".join(dict.fromkeys(each.given for each in rows if each.given and each.tone == Tone.GOOD))
    if not given or (name, given) in introduced:
        return name
    introduced.add((name, given))
    return f"{name} (given the {given.replace('θ', 'chance of exposure').replace('γ', 'relevance')})"


def _predicate(rows: list[Finding]) -> str:
    rivals: dict[tuple[str, str], list[str]] = defaultdict(list)
    for each in rows:
        rivals[each.verdict, each.where] += [quoted(each.rival)] if each.rival else []
    parts = []
    previous: list[str] = []
    for (verdict, where), some in rivals.items():
        against = f"{VERDICTS[verdict].link} {some_of(some)}" if some and some != previous else ""
        previous = some
        parts.append(" ".join(filter(None, [VERDICTS[verdict].phrase, against, where])))
    return f"{', '.join(parts[:-1])}, and {parts[-1]}" if parts[1:] else parts[0]


def table_of(question: Question) -> Table:
    """A column with nothing in it is left out."""
    rows = question.findings
    has_given = any(each.given for each in rows)
    words = {
        "Subject": [each.subject for each in rows],
        "Verdict" if any(each.verdict for each in rows) else "Setting": [
            f"{each.verdict} {each.where}".strip() for each in rows
        ],
        "Given": [each.given or "data only" * (has_given and each.verdict != "failed") for each in rows],
    }
    numbers = {question.figure: [each.figure for each in rows], question.interval: [each.interval for each in rows]}
    columns = {title: cells for title, cells in (words | numbers).items() if any(cells)}
    return Table(
        question.name,
        f"{question.text} {question.caption}".strip(),
        list(columns),
        [list(row) for row in zip(*columns.values(), strict=True)],
        len(words.keys() & columns.keys()),
        question.source,
        _notes(rows),
        [each.tone for each in rows],
    )


def _notes(rows: list[Finding]) -> list[str]:
    """Give each note once, after the rows that it is about, unless those are all."""
    times = Counter(each.subject for each in rows)
    about = defaultdict(list)
    for each in (each for each in rows if each.note):
        about[each.note].append(quoted(each.subject) + f" {each.where}" * (times[each.subject] > 1))
    return [note if len(some) == len(rows) else f"{listing(some)}: {note}" for note, some in about.items()]
