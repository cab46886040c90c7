"""Turns LLVM's object files into one block of bytes that runs from any page-aligned address.

With that in the cache, an instrument starts without loading LLVM, which is larger than all the rest of it.
"""

import io
from collections.abc import Sequence
from typing import NamedTuple

from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import SymbolTableSection

from tapedge.engine.compiler.loader import ENTRY_BYTES
from tapedge.errors import UnsupportedError

_SHF_ALLOC = 2

# Relocation types, as the x86-64 and AArch64 ABIs number them.
_RELATIVE_32_BITS = (2, 4, 261)
_BRANCH_26_BITS = (282, 283)
_RELATIVE_PAGE = 275
_LOW_12_BITS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}
"""An add, and loads of 1 to 16 bytes: each stores the address's low bits shifted right by this much."""


class Piece(NamedTuple):
    """One object file's code and constants. Each relocation is a kind, a place and an address in `image`."""

    image: bytes
    alignment: int
    entry: int
    relocations: list[tuple[int, int, int]]


def read_object(object_file: bytes) -> Piece:
    """Its entry is the one function that is not internal."""
    elf, image, starts = ELFFile(io.BytesIO(object_file)), bytearray(), {}
    sections = list(elf.iter_sections())
    for index, section in enumerate(sections):
        if section["sh_flags"] & _SHF_ALLOC:
            image += bytes(-len(image) % max(section["sh_addralign"], 1))
            starts[index] = len(image)
            image += section.data()
    (table,) = (section for section in sections if isinstance(section, SymbolTableSection))
    symbols = list(table.iter_symbols())
    exported = [symbol for symbol in symbols if symbol["st_info"]["bind"] == "STB_GLOBAL"]
    if len(exported) != 1:
        raise UnsupportedError(f"its code would call a library ({', '.join(each.name for each in exported)})")
    addresses = [starts.get(symbol["st_shndx"], 0) + symbol["st_value"] for symbol in symbols]
    relocations = [
        (
            each["r_info_type"],
            starts[section["sh_info"]] + each["r_offset"],
            addresses[each["r_info_sym"]] + each["r_addend"],
        )
        for section in sections
        if isinstance(section, RelocationSection) and section["sh_info"] in starts
        for each in section.iter_relocations()
    ]
    alignment = max(1, *(sections[index]["sh_addralign"] for index in starts))
    return Piece(bytes(image), alignment, addresses[symbols.index(exported[0])], relocations)


def link(pieces: Sequence[Piece]) -> tuple[bytes, list[int]]:
    """The block, which begins with the offset of the first piece's entry; and the offset of each entry."""
    image, entries = bytearray(ENTRY_BYTES), []
    for piece in pieces:
        image += bytes(-len(image) % piece.alignment)
        start = len(image)
        image += piece.image
        entries.append(start + piece.entry)
        for kind, offset, address in piece.relocations:
            place = start + offset
            word = int.from_bytes(image[place : place + 4], "little") | _field(kind, start + address, place)
            image[place : place + 4] = word.to_bytes(4, "little")
    image[:ENTRY_BYTES] = entries[0].to_bytes(ENTRY_BYTES, "little")
    return bytes(image), entries


def _field(kind: int, address: int, place: int) -> int:
    """The bits that make the 32-bit word at `place` refer to `address`."""
    if kind in _RELATIVE_32_BITS:
        return (address - place) % 2**32
    if kind in _BRANCH_26_BITS:
        return (address - place >> 2) % 2**26
    if kind == _RELATIVE_PAGE:
        pages = ((address >> 12) - (place >> 12)) % 2**21
        return (pages & 3) << 29 | pages >> 2 << 5
    if kind in _LOW_12_BITS:
        return address % 4096 >> _LOW_12_BITS[kind] << 10
    raise UnsupportedError(f"its code needs the relocation {kind}")
