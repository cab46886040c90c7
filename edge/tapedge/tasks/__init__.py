"""What the instrument's commands do, once their options are parsed."""
