"""Messages for the user, which go to stderr so that stdout holds only results."""

import sys
from functools import cache


def printable(text: str) -> str:
    """Names and notes cannot steer the terminal."""
    return text if text.isprintable() else "".join(each if each.isprintable() else "?" for each in text)


def say(text: str) -> None:
    print("\n".join(map(printable, text.split("\n"))), file=sys.stderr, flush=True)


@cache
def say_once(text: str) -> None:
    """For remarks on data, which a command may read several times."""
    say(text)
