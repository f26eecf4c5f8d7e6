"""The families that estimators may be developed on: a module for each kind."""
