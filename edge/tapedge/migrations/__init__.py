"""Opens what earlier releases stored. One module a format."""
