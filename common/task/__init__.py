"""The model and the data that a federation trains."""
