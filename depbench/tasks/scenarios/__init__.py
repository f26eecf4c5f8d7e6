"""Tables for tests of independence, each with a dial that turns the dependence from none to some."""
