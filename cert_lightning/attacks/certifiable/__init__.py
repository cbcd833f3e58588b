"""The certifiable attack: searches for a centre, and the one certifier in which they all end."""
