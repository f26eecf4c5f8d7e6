"""The public conformance suite that `depbench check` runs."""
