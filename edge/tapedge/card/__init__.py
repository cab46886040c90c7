"""The model card: its form, its place inside a model file, and its wording."""
