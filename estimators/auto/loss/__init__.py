"""The parts of ``penalty("auto")``: what it compares, what it remembers, and how it learns between steps."""
