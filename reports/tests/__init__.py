"""The chapter on tests of independence."""
