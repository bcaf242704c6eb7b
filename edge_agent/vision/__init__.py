"""From the bytes of a camera frame to its score. No I/O and no clock."""
