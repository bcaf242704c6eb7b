"""What the site remembers across restarts. Nothing here makes the event loop wait for the disk."""
