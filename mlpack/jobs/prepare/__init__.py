"""The job `prepare`: read, tokenize, for BERT pair and mask, and store."""
