"""A table of plain text, as HTML for a notebook, or as LaTeX or Markdown for a paper.

Every cell may hold a user's text, so none is ever read as markup.
"""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

_LATEX = str.maketrans(
    {each: f"\\{each}" for each in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "`": "{`}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "ε": r"$\varepsilon$",
        "δ": r"$\delta$",
        "σ": r"$\sigma$",
        "α": r"$\alpha$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "−": "$-$",
    }
)
_MARKDOWN = re.compile(
    r"[\\`*_<>|&~$@]|^[#+=-]"
    r"|\[(?![-\d.,% ]+\]( |$))"  # any bracket but an interval's
    r"|(?<=\w):(?=//)|(?<=www)\."  # what would become a link
)


@dataclass(frozen=True)
class Table:
    caption: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def with_notes(self, notes: Sequence[str]) -> "Table":
        return replace(self, notes=[*self.notes, *notes])

    def to_html(self) -> str:
        def line(cells: Sequence[str], tag: str) -> str:
            tagged = (f'<{tag} style="text-align: left">{_html(each)}</{tag}>' for each in cells)
            return f"<tr>{''.join(tagged)}</tr>"

        body = "\n".join(line(row, "td") for row in self.rows)
        table = (
            f"<table><thead>{line(self.headings, 'th')}</thead><tbody>\n{body}\n</tbody></table>"
        )
        parts = [
            f"<p><b>{_html(self.caption)}</b></p>",
            *([table] if self.rows else []),
            *(f"<p>{_html(note)}</p>" for note in self.notes),
        ]
        # The classes keep a notebook from typesetting what stands between dollar signs.
        return '<div class="tex2jax_ignore mathjax_ignore">\n{}\n</div>'.format("\n".join(parts))

    def to_text(self) -> str:
        rows = [[_one_line(cell) for cell in row] for row in (self.headings, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows if self.rows]
        return "\n".join([_one_line(self.caption), *lines, *map(_one_line, self.notes)])

    def to_markdown(self) -> str:
        def line(cells: Sequence[str]) -> str:
            return f"| {' | '.join(map(_markdown, cells))} |"

        lines = [line(self.headings), "|---" * len(self.headings) + "|", *map(line, self.rows)]
        parts = [_markdown(self.caption), "\n".join(lines), *map(_markdown, self.notes)]
        return "\n\n".join(parts) + "\n"

    def to_latex(self) -> str:
        """A `table` environment, which needs the package `booktabs`."""

        def line(cells: Sequence[str]) -> str:
            return " & ".join(map(_latex, cells)) + r" \\"

        lines = [
            r"% Needs \usepackage{booktabs}.",
            r"\begin{table}",
            r"\centering\footnotesize",
            rf"\caption{{{_latex(' '.join([self.caption, *self.notes]))}}}",
            rf"\begin{{tabular}}{{{'l' * len(self.headings)}}}",
            r"\toprule",
            line(self.headings),
            r"\midrule",
            *map(line, self.rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"


def _one_line(text: str) -> str:
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())


def _html(text: str) -> str:
    return html.escape(_one_line(text))


def _markdown(text: str) -> str:
    escaped = _MARKDOWN.sub(r"\\\g<0>", _one_line(text))
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", escaped)  # not an item of a list


def _latex(text: str) -> str:
    escaped = re.sub(r"-(?=-)", "-{}", _one_line(text).translate(_LATEX))
    # After the command that ends a row, a bracket or a star would be read as its argument.
    return "{}" * escaped.startswith(("[", "*")) + escaped
