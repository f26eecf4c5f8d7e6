"""The field's other estimators, behind the same interface."""
