import runpy

import depbench


def test_the_budget_example_closes_the_gap(root):
    train = runpy.run_path(str(root / "examples" / "fair_training.py"))["train"]
    accuracy, gap = train(depbench.Budget(depbench.penalty("chi2-mc"), limit=0.02))
    assert gap < 0.04 and accuracy > 0.7  # Always guessing the commoner label is right on half of the rows.


def test_the_embedding_example_hides_s_and_keeps_the_label(root):
    found = runpy.run_path(str(root / "examples" / "clean_embedding.py"))["main"](rows=1000, limit=0.1)
    assert found["before"][0] > 0.3 and found["after"][0] < 0.13
    assert found["after"][1] > found["before"][1] - 0.05
