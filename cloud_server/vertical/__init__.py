"""The active party of a vertical federation."""
