"""Keep this machine's folders and the user's source code out of what is passed on."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from testbed.core.finished import Run
from testbed.core.kinds import walk
from testbed.readers.files import DRAW

FAILURE_LOG = ".testbed/failures.log"
# The folders of an absolute path. Their names may hold spaces, but do not run on past the end of a clause.
FOLDERS = re.compile(r"""(?<![\w.~/\\])(?:[A-Za-z]:)?[/\\](?:(?:(?![.,:;] )[^/\\\n"])+[/\\]+)+""")

Rename = Callable[[str], str]


def by_name(inputs: Iterable[str], scenario: dict[str, Any]) -> Rename:
    """Give a function that shortens each input's absolute path, wherever it stands in a text, to the file's name."""
    patterns = [text for text in walk(scenario) if isinstance(text, str) and DRAW in text]
    paths = {text: Path(text) for text in (*inputs, *patterns)}
    names = {text: _shortest_name(path, paths.values()) for text, path in paths.items() if path.is_absolute()}
    if not names:
        return str
    known = re.compile(rf"(?<![\w./])(?:{'|'.join(map(re.escape, sorted(names, key=len, reverse=True)))})")
    return lambda text: known.sub(lambda found: names[found[0]], text)


def _shortest_name(path: Path, inputs: Iterable[Path]) -> str:
    """Keep only as many folders as tell the file from the other inputs."""
    namesakes = [other for other in inputs if other.name == path.name and other != path]
    for length in range(1, len(path.parts)):
        ending = path.parts[-length:]
        is_distinct = all(other.parts[-length:] != ending for other in namesakes)
        if is_distinct and DRAW not in "".join(path.parts[:-length]):
            return "/".join(ending)
    return str(path)


def renamed(value: Any, rename: Rename) -> Any:
    """Apply it to all the text in plain values and tables."""
    if isinstance(value, str):
        return rename(value)
    if isinstance(value, dict):
        return {renamed(key, rename): renamed(entry, rename) for key, entry in value.items()}
    if isinstance(value, list):
        return [renamed(entry, rename) for entry in value]
    if isinstance(value, pd.DataFrame):
        texts = {text for _, cells in value.select_dtypes(exclude="number").items() for text in cells.unique()}
        changed = {text: rename(text) for text in texts if isinstance(text, str) and rename(text) != text}
        return value.replace(changed) if changed else value
    return value


def with_inputs_by_name(run: Run, rename: Rename) -> Run:
    return replace(run, tables=renamed(run.tables, rename), manifest=renamed(run.manifest, rename))


def without_tracebacks(run: Run) -> tuple[Run, str]:
    """Return the run as it may be passed on, and a log of what its failures have lost."""
    failures = run.failures
    messages = [_public_message(each.message, each.traceback) for each in failures.itertuples()]
    if messages == list(failures.message):
        return run, ""
    log = "\n".join(f"In the task '{each.task}':\n{each.traceback or each.message}\n" for each in failures.itertuples())
    return replace(run, tables=run.tables | {"failures": failures.assign(message=messages, traceback="")}), log


def _public_message(message: str, trace: str) -> str:
    """An exception's own text can quote anything: a path, a line of source, a URL with a token. Only its type stays."""
    if trace:
        return f"It raised {message.partition(':')[0]}; see {FAILURE_LOG}"
    message = re.sub(r"( raised \w+): .*", rf"\1; see {FAILURE_LOG}", message, flags=re.DOTALL)
    return FOLDERS.sub("", message)
