"""The methods that the algorithms are made of."""
