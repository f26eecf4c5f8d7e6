"""The defaults named ``auto``: a number, a test and a penalty, each justified by the records of its suite."""
