"""Everything that the daemon says or hears through the broker."""
