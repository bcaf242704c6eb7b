"""Measures detection on labelled recordings.

`cases`, `runner` and `outcome` need nothing beyond NumPy, because the daemon vets new models with them.
"""
