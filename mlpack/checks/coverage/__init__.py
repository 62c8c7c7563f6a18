"""`coverage.*`: each sample exactly once per epoch. `rules` judges what the others measure."""
