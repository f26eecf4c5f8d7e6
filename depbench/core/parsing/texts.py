# MOVED
from depbench.core.text import as_texts, holds_text  # noqa: F401
