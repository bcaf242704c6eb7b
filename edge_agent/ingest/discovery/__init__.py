"""From the traffic on a broker to a site file."""
