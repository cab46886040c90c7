"""How well and how fast tap models learn, against the coin-tap paper's tables."""
