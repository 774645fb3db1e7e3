"""What the active party and the passive ones of a vertical federation share."""
