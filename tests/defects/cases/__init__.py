"""Each `*_defects.py` module has a table `REPRODUCTIONS`, whose keys are the IDs of known defects."""
