"""Private servers and programs on loopback, for the client matrix, the frameworks and the mixed fleet."""
