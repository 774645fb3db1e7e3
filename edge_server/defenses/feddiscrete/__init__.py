"""FedDiscrete: rank voting, with a contribution score for each voter."""
