"""The former home of the score test."""

from depbench.estimators.testing.score import ScoreTest

__all__ = ["ScoreTest"]
