"""The advisor's meta-model, the meta-data set that it learned from, and the code that builds both."""
