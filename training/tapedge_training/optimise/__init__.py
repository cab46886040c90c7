"""Gradient descent on windows of audio: batches, augmentation, recipes, progress and resuming."""
