"""What ``measure`` hands back."""

from dataclasses import asdict, dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import Any

from depbench.measurement import wording
from depbench.measurement.chosen import Chosen
from depbench.measurement.findings import Findings
from depbench.measurement.plain_text import as_json_values


@dataclass(frozen=True)
class Measurement(Findings):
    """The dependence between columns. ``print`` gives it in words.

    Attributes:
        summary: The verdict and the strength, in a few sentences.
        pvalue: Of the ``auto`` test, together with the audit's if there is one. None if there is no test.
        doubts: Reasons to distrust that p-value, each with a ``code``.
        estimates: For each estimator its ``value``, ``interval``, ``reliable``, ``shuffled`` reading and ``pvalue``.
        recommended: The estimator to go by, or None if none is reliable here. ``evidence`` says why.
        entropy_share: Where dependence was found and a side is discrete, the share of its entropy that the other tells.
        ruled_out: Where none was found, the correlation from which on the test would have found one 19 times in 20.
        audit: On wide data, what the strongest probe reads of the narrow side from the wide one.
        rows: The rows that were used, after ``dropped_rows`` were left out for a missing value.
        columns: For each column its ``name``, ``role``, whether it is ``discrete``, its ``distinct`` values, its
            ``first`` one and its ``missing`` cells.
        skipped: The estimators that did not run, with the reason.
        warnings: About the data as a whole.

    Example:
        >>> import pandas as pd, depbench
        >>> frame = pd.DataFrame({"smokes": ["no", "yes"] * 2, "ill": [0, 0, 1, 1], "n": [90, 60, 10, 40]})
        >>> result = depbench.measure(frame, "smokes", "ill", counts="n", estimators="echo")
        >>> result.rows, result.pvalue < 0.001, round(result.entropy_share, 1)
        (200, True, 0.1)
    """

    _chosen: Chosen = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Everything, as values that ``json.dumps`` takes. A number that is not finite becomes None.

        Returns:
            A dict with a key for each attribute.
        """
        parts = {part.name: getattr(self, part.name) for part in fields(Findings)}
        parts["estimates"] = [asdict(entry) for entry in self.estimates]
        parts["doubts"] = [asdict(doubt) for doubt in self.doubts]
        if self.audit is not None:
            parts["audit"] = self.audit.to_dict()
        return as_json_values(parts)

    def write_page(self, path: str | PathLike[str]) -> Path:
        """Write one HTML file with plots.

        Args:
            path: The file, if it ends in .html, and otherwise a folder for measure.html.

        Returns:
            The file that was written.
        """
        from depbench.measurement.page import write_page  # matplotlib takes a second to import.

        return write_page(self, self._chosen, Path(path))

    def __str__(self) -> str:
        return wording.as_text(self)
