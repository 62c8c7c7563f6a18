"""Text and CSV files, as people save them."""
