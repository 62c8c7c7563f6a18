"""One module per member of `choices.AlgorithmName`, each defining `ALGORITHM`."""
