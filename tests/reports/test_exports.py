"""Tables as LaTeX and CSV."""

import csv
import io
import re

from hypothesis import given
from hypothesis import strategies as st

from depbench.reports.blocks import Table
from depbench.reports.exports import as_csv, as_latex, write_tables
from depbench.reports.latex import for_latex


def test_a_table_by_hand():
    rows = [["[my_f] & co", "-0.5 ± 1", "5%"], ["=1+1", "+0.2 (-0.1 to +0.5)", "-1,200"]]
    table = Table("Two\nlines", ["Method", "ρ = 0.5", "λ = 10⁸"], rows, "A note.")
    assert as_latex(table).splitlines()[1:] == [
        "% Two lines",
        "% A note.",
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"Method & $\rho$ = 0.5 & $\lambda$ = 10$^{8}$ \\",
        r"\midrule",
        r"{[}my\_f{]} \& co & $-$0.5 $\pm$ 1 & 5\% \\",
        r"=1+1 & +0.2 ($-$0.1 to +0.5) & $-$1,200 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    assert list(csv.reader(io.StringIO(as_csv(table)))) == [
        table.columns,
        ["[my_f] & co", "'-0.5 ± 1", "5%"],
        ["'=1+1", "'+0.2 (-0.1 to +0.5)", "-1,200"],
    ]


@given(st.text(st.sampled_from("\\&%$#_{}~^[]*<>|-`\n\x1b a1★")))
def test_no_text_becomes_a_latex_command(text):
    harmless = r"\\text(backslash|ascii(tilde|circum|grave))\{\}|\\[&%$#_{}]|\{[\[\]*]?\}|\$[<>|-]\$"
    assert re.fullmatch(r"[ \w+-]*", re.sub(harmless, " ", for_latex(text)), re.ASCII)
    assert "--" not in for_latex(text) and "_" not in for_latex(text).replace(r"\_", "")


def test_tables_of_one_name_all_survive_and_only_ours_are_cleared(tmp_path):
    (tmp_path / "mine.tex").write_text("mine")
    tables = [("../S", Table("T", ["A"], [[str(rank)]])) for rank in range(3)]
    assert list(write_tables(tables, tmp_path).values()) == ["s-t", "s-t-2", "s-t-3"]
    write_tables(tables[:1], tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"mine.tex", "s-t.tex", "s-t.csv"}
