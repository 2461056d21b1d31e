"""Task definitions and the data that ships with them."""
