"""Turns a tap into a verdict: the rules, the judges, and the gates, guards and references behind them."""
