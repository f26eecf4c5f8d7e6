"""Dependence estimators and their training penalties, one family a subpackage."""
