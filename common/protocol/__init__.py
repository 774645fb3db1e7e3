"""What parents and children say to each other in a round."""
