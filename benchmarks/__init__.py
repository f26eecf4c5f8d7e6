"""The asv suite. asv runs these files, as they are in the working tree, against each commit's depbench."""
