import runpy

import depbench


def test_the_budget_example_closes_the_gap(root):
    train = runpy.run_path(str(root / "examples" / "fair_training.py"))["train"]
    accuracy, gap = train(depbench.Budget(depbench.penalty("chi2-mc"), limit=0.02))
    assert gap < 0.04 and accuracy > 0.7  # Always guessing the commoner label is right on half of the rows.


def test_the_embedding_example_hides_what_the_audit_read(root):
    example = runpy.run_path(str(root / "examples" / "clean_embedding.py"))
    embeddings, s = example["make_embeddings"](1000)
    cleaned = example["train_cleaner"]("auto", steps=400)(embeddings, s)
    assert depbench.audit(embeddings, s).accuracy > 0.85
    assert depbench.audit(cleaned, s).accuracy < 0.57
