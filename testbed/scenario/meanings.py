"""What each option means. Pydantic could read the same docstrings, but would do so at every start of the program."""

import ast
import inspect
import textwrap
from functools import cache
from itertools import pairwise

from testbed.core.kinds import Options


def meaning(options: type[Options], name: str) -> str:
    """Return the docstring under the option, from the nearest class that declares it."""
    owner = next(each for each in options.__mro__ if name in inspect.get_annotations(each))
    return options.options()[name].description or _attribute_docstrings(owner).get(name, "")


@cache
def _attribute_docstrings(owner: type) -> dict[str, str]:
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0]
    except (OSError, TypeError):
        # A plug-in that was typed into a notebook has no source.
        return {}
    assert isinstance(definition, ast.ClassDef)
    found = {}
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = inspect.cleandoc(text)
    return found
