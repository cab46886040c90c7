"""`tapedge adapt`: moving a model to a new material."""
