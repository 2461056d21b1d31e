"""Problem sets, from the Hub, from this package or from the user's file."""
