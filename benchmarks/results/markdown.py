"""Tables as the manual writes them, and their places in a page."""

import re

import pandas as pd

TABLE = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.S)


def table(rows: list[dict[str, object]] | pd.DataFrame) -> str:
    frame = pd.DataFrame(rows).fillna("")
    lines = [list(frame.columns), *frame.to_numpy().tolist()]
    header, *body = (f"| {' | '.join(map(str, line))} |" for line in lines)
    return "\n".join([header, "|---" * frame.shape[1] + "|", *body])


def number(value: float, form: str = ".3f") -> str:
    return format(value, "z" + form if form[0] == "." else form[0] + "z" + form[1:]).replace("-", "−")


def with_margin(mean: float, high: float, form: str = ".3f") -> str:
    return f"{number(mean, form)} ± {number(high - mean, form.lstrip('+'))}"


def gap(row: pd.Series, form: str = "+.3f") -> str:
    """A paired difference, in bold if its verdict is clear."""
    text = with_margin(row.difference, row.ci_high, form)
    return f"**{text}**" if row.verdict in ("better", "worse") else text


def names_in(page: str) -> list[str]:
    return [found[2] for found in TABLE.finditer(page)]


def with_table(page: str, name: str, text: str) -> str:
    """Refresh the rows and columns that the page keeps of this table. Rows are known by their first cell."""

    def refreshed(found: re.Match[str]) -> str:
        kept, whole = _frame(found[0]), _frame(text)
        rows = whole[whole.iloc[:, 0].isin(kept.iloc[:, 0])]
        return f"{found[1]}{table(rows[kept.columns])}\n{found[3]}"

    return TABLE.sub(lambda found: refreshed(found) if found[2] == name else found[0], page)


def _frame(text: str) -> pd.DataFrame:
    lines = [line[1:-1].split("|") for line in text.splitlines() if line.startswith("| ")]
    header, *body = ([cell.strip() for cell in line] for line in lines)
    return pd.DataFrame(body, columns=header)
