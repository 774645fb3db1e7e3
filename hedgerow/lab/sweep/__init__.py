"""Running a grid of federations."""
