"""The central server: it takes the sites' updates, retrains, and releases signed bundles."""
