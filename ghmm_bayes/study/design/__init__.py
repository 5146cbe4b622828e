"""The specification of a study: its cells, methods and metrics, and the parsing of the user's settings into them."""
