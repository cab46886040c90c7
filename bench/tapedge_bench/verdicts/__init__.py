"""Bad taps against the verdict rules, and what judging costs."""
