"""Turns a tap into a verdict: the checks, the rule, the judge and references."""
