"""What both ends of a link need."""
