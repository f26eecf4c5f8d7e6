"""The defaults named ``auto``: a test and a penalty, each justified by the records of its suite."""
