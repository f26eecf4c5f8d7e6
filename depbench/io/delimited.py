# MOVED
from depbench.io.spreadsheets import read_text_table  # noqa: F401
