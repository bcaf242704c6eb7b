"""Which sensors matter, and which fusion method suits them. The daemon imports none of it."""
